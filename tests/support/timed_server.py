"""A server of OpenAI's API with no model: its timing is known, and it injects faults.

Run it as a program. `/served` tells what it did, by its own clock.
"""

import argparse
import asyncio
import json
import math
import os
import selectors
import subprocess
import sys
import time
import zlib

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--ttft-ms", type=float, default=float(os.environ.get("TTFT_MS", "20")))
parser.add_argument("--tpot-ms", type=float, default=2)
parser.add_argument("--slots", type=int, default=10_000, help="further requests queue")
parser.add_argument("--key", default="")
parser.add_argument("--fault", default=os.environ.get("FAULT", ""))
parser.add_argument("--mark", help="to find its processes by")
parser.add_argument("--worker", action="store_true", help="start a process that leaves the group")


def words_of(body):
    return (body["messages"][0]["content"] if "messages" in body else body["prompt"]) or ""


def chunk(data):
    event = b"data: %b\n\n" % (data if isinstance(data, bytes) else json.dumps(data).encode())
    return b"%x\r\n%b\r\n" % (len(event), event)


class Server:
    def __init__(self, options):
        self.options, self.slots, self.served = options, asyncio.Semaphore(options.slots), []
        self.asked, self.under_way, self.is_dead, self.cached = 0, 0, False, set()
        self.prefixes = {}

    async def connection(self, reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = {name.lower(): value for name, _, value in (h.partition(": ") for h in head)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if refusal := await self.answer(head[0].split()[1], headers, body, writer):
                    status, content = refusal[0], json.dumps(refusal[1]).encode()
                    start = b"HTTP/1.1 %d .\r\nContent-Type: application/json\r\n" % status
                    writer.write(start + b"Content-Length: %d\r\n\r\n%b" % (len(content), content))
                if self.options.fault == "closes":
                    await asyncio.sleep(0.01)
                    raise ConnectionError
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def answer(self, path, headers, body, writer):
        """Streams it, or gives a status and a page."""
        came, options = time.perf_counter(), self.options
        if path == "/served":
            served, self.served = self.served, []
            return 200, {"served": served}
        if options.fault == "engine_dies" and self.is_dead:
            return 500 if body else 503, {"error": "the engine is dead"}
        if path == "/metrics" and (room := os.environ.get("CACHE_TOKENS")):
            page = f'# vLLM\nvllm:cache_config_info{{engine="0",kv_cache_size_tokens="{room}"}} 1.0\n'
            writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(page)}\r\n\r\n{page}".encode())
            return None
        pages = {"/health": {}, "/version": {"version": "1.2.3"}, "/v1/models": {"data": [{"id": "timed"}]}}
        if not body:
            return 200 if path in pages else 404, pages.get(path, {})
        if options.key and headers.get("authorization") != f"Bearer {options.key}":
            return 401, {"error": f"wrong key: {headers.get('authorization')}"}
        body = json.loads(body)
        self.asked += 1
        self.is_dead |= len(str(words_of(body))) > 1000
        if options.fault == "drops" and self.asked % 4 == 0:
            raise ConnectionError
        if options.fault == "strict" and (unknown := {"ignore_eos", "cache_salt"} & body.keys()):
            return 422, {"detail": f"Unexpected fields in the request: {unknown}"}
        if options.fault == "refuses" and len(self.served) > 5:
            return 503, {"error": "overloaded"}
        if body.get("logprobs") and (
            options.fault == "no_logprobs" or (options.fault == "fails_once" and self.asked == 3)
        ):
            return 500, {"error": "no log-probabilities"}
        if options.fault == "hangs" and len(self.served) > 5:
            print("stuck", flush=True)
            await asyncio.Future()
        self.under_way += 1
        async with self.slots:
            first = await self.stream(body, writer, came if options.slots >= 10_000 else time.perf_counter())
        self.under_way -= 1
        asked = {
            "prompt": str(words_of(body))[:200],
            "sampling": [body.get("temperature"), body.get("top_p")],
        }
        self.served.append({"came": came, "ttft": first - came, **asked})
        return None

    async def stream(self, body, writer, began):
        options, is_chat, prompt = self.options, "messages" in body, str(words_of(body))
        tokens = (body.get("max_tokens") or body["max_completion_tokens"]) - (options.fault == "short")
        kind = {"id": "1", "object": "chat.completion.chunk" if is_chat else "text_completion"}
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        if is_chat:
            writer.write(chunk(kind | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]}))
        is_wrong = options.fault == "wrong" or (options.fault == "some_wrong" and self.asked % 32 in range(8))
        is_wrong |= options.fault == "long_wrong" and len(prompt.split()) > 100
        is_wrong |= options.fault == "crowd_wrong" and self.under_way > 12
        if options.fault == "shares_wrongly":
            is_wrong = self.prefixes.setdefault((prompt[:30], body.get("cache_salt")), prompt) != prompt
        if options.fault in ("reads_wrongly", "caches_wrongly"):
            is_hit = (key := (prompt, body.get("cache_salt"))) in self.cached
            # Either fault shows only after the sixteen requests of a first case.
            is_wrong = self.asked > 16 and is_hit == (options.fault == "caches_wrongly")
            self.cached.add(key)
        is_silent = options.fault == "silent" or (options.fault == "once_silent" and self.asked == 2)
        seed, first = zlib.crc32(prompt[-12:].encode()) + 50 * is_wrong, began
        for number in range(tokens):
            token = f" w{(seed + number) % 100}"
            text = "" if is_silent or (options.fault == "holds_back" and number < tokens - 1) else token
            if options.fault == "plain_wrong" and not (body.get("logprobs") or body.get("cache_prompt")):
                text = token.replace("w", "v")
            if options.fault == "sticks" and number >= 16:
                text = "!"
            choice = {"index": 0, "delta": {"content": text}} if is_chat else {"index": 0, "text": text}
            if options.fault == "holds_back":
                choice["token_ids"] = None
            if body.get("logprobs") and not is_chat:
                rest = dict.fromkeys("xyz", -20)
                likeliest = {token: math.log(0.7), " other": math.log(0.2), **rest}
                choice["logprobs"] = {"tokens": [token], "top_logprobs": [likeliest]}
            data = chunk(
                kind | {"choices": [choice | {"finish_reason": "length" if number == tokens - 1 else None}]}
            )
            await asyncio.sleep(
                began + (options.ttft_ms + number * options.tpot_ms) / 1e3 - time.perf_counter()
            )
            first = first if number else time.perf_counter()
            writer.write(data)
        read = prompt.split()[: 8 if options.fault == "truncates" else None]
        usage = {"prompt_tokens": len(read), "completion_tokens": tokens}
        usage["total_tokens"] = sum(usage.values())
        writer.write(chunk(kind | {"choices": [], "usage": usage}) + chunk(b"[DONE]") + b"0\r\n\r\n")
        return first


async def main(options):
    if options.worker:
        subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(600)", *sys.argv], start_new_session=True
        )
    server = await asyncio.start_server(Server(options).connection, "127.0.0.1", options.port, backlog=4096)
    print("listening with", *sys.argv[1:], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    # Unlike epoll, select does not round its waits up to a millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    loop.run_until_complete(main(parser.parse_args()))
