"""OpenAI's completions and chat API: what is asked, and what a streamed answer says."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from benchgate_runner.serving.http import Response

Kind = Literal["completions", "chat"]
PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
# Servers do not agree on where a model's thinking goes.
_CHAT_TEXTS = ("content", "reasoning_content", "reasoning")
# With these as its `finish_reason`, vLLM and SGLang end a failed request like a whole one.
_GIVEN_UP = ("abort", "error")
_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    # How many tokens the answer must have. 0 if it may end when it likes.
    tokens: int


@dataclass(frozen=True)
class Api:
    kind: Kind
    model: str
    ignore_eos: bool
    temperature: float = 0
    top_p: float = 1

    def request(self, prompt: str, tokens: int, logprobs: int = 0, **further: Any) -> Request:
        body: dict[str, Any] = {"model": self.model, "max_tokens": tokens, "temperature": self.temperature}
        if self.temperature:
            body["top_p"] = self.top_p
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if self.kind == "chat":
            body["messages"] = [{"role": "user", "content": prompt}]
        else:
            body["prompt"] = prompt
        if logprobs:
            body |= (
                {"logprobs": True, "top_logprobs": logprobs}
                if self.kind == "chat"
                else {"logprobs": logprobs}
            )
        if self.ignore_eos:
            body["ignore_eos"] = True
        return Request(
            PATHS[self.kind], json.dumps(body | further).encode(), tokens if self.ignore_eos else 0
        )


@dataclass
class Answer:
    """Times are seconds since the request was due."""

    due: float
    status: int = 0
    failure: str = ""
    is_short: bool = False
    latency: float = 0.0
    # When tokens arrived. What arrived together counts once.
    arrivals: list[float] = field(default_factory=list)
    # How many of those came before any text.
    before_text: int = 0
    text: str = ""
    # By the server's count, since a chunk may hold any number of tokens.
    tokens: int = 0
    prompt_tokens: int = 0
    # Each token, with the log-probabilities of the likeliest ones in its place.
    steps: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    @property
    def has_all_steps(self) -> bool:
        """llama.cpp gives none for a token that its draft model guessed. An end mark may lack one too."""
        return len(self.steps) >= max(self.tokens - 1, 1) and all(listed for _, listed in self.steps)

    @property
    def ttft(self) -> float:
        return self.arrivals[0] if self.arrivals else self.latency

    @property
    def tpot(self) -> float:
        """0 unless further tokens came after the first."""
        return (self.latency - self.ttft) / (self.tokens - 1) if self.tokens > 1 else 0.0


def read(request: Request, response: Response, key: str = "") -> Answer:
    answer = Answer(response.due, response.status, response.failure)
    if response.status not in (0, 200):
        body = b"".join(piece for _, piece in response.pieces)
        answer.failure = f"HTTP {response.status}: {body.decode(errors='replace')}"
    elif not answer.failure:
        try:
            answer.failure = _take_events(answer, response)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            answer.failure = f"the answer does not follow OpenAI's API: {error!r}"
    if not answer.failure and answer.tokens < request.tokens:
        answer.is_short = True
        answer.failure = f"the answer has {answer.tokens} tokens in place of {request.tokens}"
    # A server may repeat the key, and once that is cut no mask would know it.
    answer.failure = (answer.failure.replace(key, "[key]") if key else answer.failure)[:_QUOTED_CHARACTERS]
    return answer


def _take_events(answer: Answer, response: Response) -> str:
    """Says what is wrong with them."""
    usage, is_finished = None, False
    for moment, data in _events(response):
        if data == b"[DONE]":
            is_finished = True
            break
        event = json.loads(data)
        if error := event.get("error"):
            return f"the server said: {error}"
        usage = event.get("usage") or usage
        for choice in event.get("choices") or ():
            _take_choice(answer, choice, moment - response.due)
            if (reason := choice.get("finish_reason")) in _GIVEN_UP:
                return f"the server gave the answer up, with the `finish_reason` {reason}"
            is_finished = is_finished or bool(reason)
    if not is_finished:
        return "the answer broke off" if answer.latency else "the answer is no stream of events"
    if not usage:
        return "the server ignores `stream_options.include_usage`, so its tokens cannot be counted"
    answer.tokens, answer.prompt_tokens = (
        int(usage["completion_tokens"]),
        int(usage.get("prompt_tokens") or 0),
    )
    return ""


def _take_choice(answer: Answer, choice: dict[str, Any], seconds: float) -> None:
    delta = choice.get("delta") or {}
    text = choice.get("text") or "".join(delta.get(name) or "" for name in _CHAT_TEXTS)
    answer.latency = seconds
    # A special token has no text. vLLM gives each chunk of tokens this key, even if it is null.
    # Other empty chunks may come before any token does.
    has_tokens = text or ("token_ids" in choice and not delta.get("role"))
    if has_tokens and seconds not in answer.arrivals[-1:]:
        answer.arrivals.append(seconds)
    if not answer.text:
        answer.before_text = len(answer.arrivals) - bool(text)
    answer.text += text
    logprobs = choice.get("logprobs") or {}
    # llama.cpp gives the chat API's form for completions too.
    for step in logprobs.get("content") or ():
        likeliest = {one["token"]: one["logprob"] for one in reversed(step.get("top_logprobs") or ())}
        if likeliest and "logprob" in step:
            likeliest.setdefault(step["token"], step["logprob"])
        answer.steps.append((step["token"], likeliest))
    if logprobs.get("top_logprobs"):
        steps = [*zip(logprobs["tokens"], map(dict, logprobs["top_logprobs"]), strict=True)]
        for (token, likeliest), own in zip(steps, logprobs.get("token_logprobs") or (), strict=False):
            # Of tokens that are written alike, vLLM's table keeps the least likely.
            if token in likeliest:
                likeliest[token] = own
        answer.steps += steps


def _events(response: Response) -> Iterator[tuple[float, bytes]]:
    """The data of each server-sent event, with the moment at which its line was whole."""
    rest = b""
    for moment, piece in [*response.pieces, (response.ended, b"\n")]:
        *lines, rest = (rest + piece).split(b"\n")
        yield from (
            (moment, data) for line in lines if line.startswith(b"data:") and (data := line[5:].strip())
        )
