"""The client, against a server of known timing. A busy machine only adds delay, so bounds are one-sided."""

import dataclasses
import itertools
import json
import math
import statistics
import time
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.analysis.answers import LIMIT, Answer, distance
from benchgate_runner import Inputs
from benchgate_runner.benchmarks.serving import figures, serving
from benchgate_runner.errors import Incorrect, Unmeasurable
from benchgate_runner.harness.loops import measure_loop
from benchgate_runner.host import devices
from benchgate_runner.options import Options
from benchgate_runner.serving import answers, api, load, prompts, rate_search
from benchgate_runner.serving.http import Connection, Response
from tests.support.serving import running


def measured(server, files=None, **params):
    inputs = Inputs(devices.cpu(), 0, files or {}, None)
    inputs.server = server
    found = measure_loop(serving.function(inputs, 20, 6, **params), inputs.device, Options())
    return {metric.name: metric for metric in found.metrics}, found


def served(server):
    return server.get("/served")[1]["served"]


@pytest.mark.parametrize("kind", ["completions", "chat"])
def test_a_load_has_all_figures_and_judges_only_the_tails_that_have_requests_enough(kind):
    with running("--ttft-ms", "50", "--tpot-ms", "20") as server:
        metrics, found = measured(
            server, api=kind, concurrency=20, requests=60, max_ttft_ms=1, prefix_tokens=8
        )
        sent = [
            request["prompt"].split() for request in served(server) if len(request["prompt"].split()) == 20
        ]
    # The chat API's first chunk is empty, and comes at once.
    assert metrics["ttft"].value >= 50_000
    assert metrics["time"].value >= 150_000
    assert (metrics["input_tokens"].value, metrics["output_tokens"].value) == (20, 6)
    assert metrics["output_throughput"].value == pytest.approx(6 * metrics["request_throughput"].value)
    assert metrics["goodput"].value == 0
    assert found.detail["tails"] == {"time_p99": False, "ttft_p99": False, "tpot_p99": False, "itl_p99": True}
    assert len({*map(tuple, sent)}) == len(sent) == 80
    assert len({tuple(words[:8]) for words in sent}) == 1


def test_an_open_loop_counts_the_wait_since_a_request_was_due():
    with running("--ttft-ms", "50", "--tpot-ms", "0") as server:
        metrics, _ = measured(server, rate=1000, concurrency=1, requests=11)
    assert metrics["ttft"].value > 250_000


@pytest.mark.parametrize("burstiness", [0.25, 1, 16])
def test_arrivals_have_their_rate_and_burstiness(burstiness):
    offsets = [*load.Traffic(0, 100, burstiness, seed=1, duration_s=200).offsets()]
    gaps = [b - a for a, b in itertools.pairwise(offsets)]
    assert len(offsets) == pytest.approx(20_000, rel=0.05)
    assert 100 * statistics.stdev(gaps) == pytest.approx(1 / math.sqrt(burstiness), rel=0.06)


def test_an_overloaded_client_says_so(monkeypatch):
    """It is made to need 0.2 s for each request. No load is surely too much for every machine."""
    make = api.Api.request
    monkeypatch.setattr(api.Api, "request", lambda *arguments: time.sleep(0.2) or make(*arguments))
    with running() as server, pytest.raises(Unmeasurable, match=r"^the client is the limit: it was"):
        measured(server, rate=1000, concurrency=1, requests=4)


def test_a_client_that_stalls_says_so_even_if_no_request_is_due_at_a_set_time():
    requests = (time.sleep(1) or api.Api("completions", "m", True).request("a", 1) for _ in range(1))
    with running() as server:
        done = load.send(server, requests, load.Traffic())
    assert done.client_is_the_limit(shared_cpu=False)


@pytest.mark.parametrize("failure", ["", "HTTP 500"])
def test_a_load_in_which_the_client_stalled_is_sent_again_unless_the_server_failed(monkeypatch, failure):
    send, loads = load.send, []

    def stalling_once(server, requests, traffic):
        done = dataclasses.replace(send(server, requests, traffic), lag_s=0)
        if len(done.answers) == 3:
            loads.append(done)
            if len(loads) == 1:
                done.answers[0].failure = failure
                return dataclasses.replace(done, lag_s=1)
        return done

    monkeypatch.setattr(load, "send", stalling_once)
    with running() as server, pytest.raises(Unmeasurable, match=failure) if failure else nullcontext():
        detail = measured(server, requests=3)[1].detail
        assert (detail["client"]["lag_us"], detail["loads_sent_again"]) == (0, 1)
    assert len(loads) == (1 if failure else 2)


@pytest.mark.parametrize("count", [2, 7])
def test_a_load_that_is_sent_again_has_the_same_prompts_of_the_users_file(monkeypatch, tmp_path, count):
    (file := tmp_path / "own.txt").write_text("".join(f"{'a ' * length}\n" for length in range(1, 6)))
    stalls = iter([True, False])
    monkeypatch.setattr(load.Load, "client_is_the_limit", lambda *_, **__: next(stalls))
    with running() as server:
        measured(server, {"own": file}, prompts="own", requests=count)
        # After the probe and the warm-up.
        sent = [request["prompt"] for request in served(server)][2:][: 2 * count]
    own = [prompt.split("\n")[1] for prompt in sent]
    assert own[:count] == own[count:]
    assert len({*sent}) == len(sent)


@pytest.mark.parametrize(
    ("lag_s", "busy", "shared_cpu", "is_limit"),
    [
        (0.0005, 0.9, False, False),
        (0.0015, 0.7, False, False),
        (0.0015, 0.9, True, True),
        (0.003, 0.1, False, True),
        (0.09, 0.7, True, False),
        (0.11, 0.1, True, True),
    ],
)
def test_a_lag_that_matters_is_allowed_only_if_it_is_usual_and_the_client_has_time_to_spare(
    lag_s, busy, shared_cpu, is_limit
):
    # One matters from a millisecond on.
    done = load.Load([api.Answer(0, latency=0.02)], 1, lag_s, busy)
    assert done.client_is_the_limit(shared_cpu=shared_cpu) == is_limit


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("short", Incorrect, "has 5 tokens in place of 6"),
        ("silent", Incorrect, "no answer holds any text"),
        ("refuses", Unmeasurable, "failed: HTTP 503"),
        ("drops", Unmeasurable, "the connection was closed"),
    ],
)
def test_short_and_failed_answers_give_no_figure(fault, kind, words):
    with running("--fault", fault) as server, pytest.raises(kind, match=words):
        measured(server, requests=20)


def test_the_one_answer_that_warms_a_server_up_may_be_all_special_tokens():
    with running("--fault", "once_silent") as server:
        assert measured(server, requests=2)[1].detail["requests"] == 2


def test_a_server_may_close_each_connection_after_its_answer():
    with running("--fault", "closes") as server:
        assert measured(server, requests=6)[1].detail["requests"] == 6


@pytest.mark.parametrize("reason", ["abort", "error"])
def test_an_answer_that_the_server_gives_up_has_failed_even_if_it_may_be_short(reason):
    event = {"choices": [{"text": "a", "finish_reason": reason}], "usage": {"completion_tokens": 1}}
    response = Response(0, 1, 200, [(1, b"data: %b\n\ndata: [DONE]\n\n" % json.dumps(event).encode())])
    assert reason in api.read(api.Request("", b"", 0), response).failure


def test_no_part_of_a_long_key_is_quoted_from_a_refusal():
    with running("--key", "other") as server, pytest.raises(Unmeasurable, match=r"401.*wrong key") as raised:
        measured(dataclasses.replace(server, key="sesame/" * 50), requests=1)
    assert "sesame" not in str(raised.value)


def test_wrong_answers_are_kept_from_anywhere_in_a_batch():
    def asked(*flags):
        with running(*flags) as server:
            sets = answers.ask(server, api.Api("completions", "m", True), 32, answers.mixed(20))
        return [[Answer(**one) for one in own] for own in sets]

    right, *_ = asked()
    assert max(distance(right, own) for own in asked("--fault", "some_wrong")) > LIMIT


@pytest.mark.parametrize("fault", ["reads_wrongly", "caches_wrongly"])
def test_a_later_cases_prompts_are_both_read_anew_and_taken_from_the_cache(fault):
    speaking = api.Api("completions", "m", True)
    with running("--fault", fault) as server:
        sets = [answers.ask(server, speaking, streams, answers.mixed(20)) for streams in (1, 8)]
    [right, *_], later = ([[Answer(**one) for one in own] for own in case] for case in sets)
    assert sorted(distance(right, own) > LIMIT for own in later[:2]) == [False, True]


@pytest.mark.parametrize(
    ("fault", "params", "form"),
    [
        ("long_wrong", {"prompts": "own.txt", "requests": 1}, "longest"),
        ("shares_wrongly", {"prefix_tokens": 10, "requests": 1}, "shared prefix"),
        ("crowd_wrong", {"rate": 400, "requests": 48, "burstiness": 100}, ""),
    ],
)
def test_answers_are_checked_on_prompts_and_batches_like_the_loads(tmp_path, fault, params, form):
    (file := tmp_path / "own.txt").write_text("short\n" + "word " * 200)

    def asked(*flags):
        with running("--ttft-ms", "1", "--tpot-ms", "100" if "rate" in params else "0", *flags) as server:
            _, found = measured(server, {"own.txt": file}, **params)
        assert found.conditions == (
            {"median_prompt": 1, "longest_prompt": 128} if "prompts" in params else {}
        )
        return [[Answer(**one) for one in own] for own in found.detail["answers"] if own[0]["form"] == form]

    right = asked()[0]
    assert max(distance(right, own) for own in asked("--fault", fault)) > LIMIT


@pytest.mark.parametrize(("params", "count"), [({}, 3), ({"prefix_tokens": 10}, 0)])
def test_the_text_of_a_running_servers_load_is_kept_unless_its_prompts_share_random_words(params, count):
    with running("--ttft-ms", "0", "--tpot-ms", "0") as server:
        _, found = measured(server, requests=3, **params)
    assert [*map(len, found.detail["written"])] == [count]


def test_a_queue_is_no_part_of_a_batch():
    spans = [(0, 1, 4), (0, 2, 5), (0, 6, 7), (0, 8, 9)]
    done = load.Load([api.Answer(due, arrivals=[first], latency=end) for due, first, end in spans], 9, 0, 0)
    assert done.largest_batch == 2


@pytest.mark.parametrize(("fault", "count"), [("", 256), ("no_logprobs", 0)])
def test_a_sampled_load_has_both_greedy_and_sampled_answers_checked(fault, count):
    with running("--fault", fault, "--ttft-ms", "0", "--tpot-ms", "0") as server:
        _, found = measured(server, requests=2, temperature=0.7, top_p=0.9)
        sent = [request["sampling"] for request in served(server)]
    greedy, sampled = [[0, None]], [[0.7, 0.9]]
    assert sent == greedy + sampled * 3 + greedy * (2 + bool(count)) * answers.COUNT + sampled * (128 + count)
    [stories] = found.detail["sampled"]
    assert (stories["ranks"], len(stories["texts"])) == (["0" * 6] * count, 128)


def test_a_server_that_refuses_a_salt_still_gives_log_probabilities():
    with running("--fault", "strict") as server:
        kept, *_ = answers.ask(server, api.Api("completions", "m", False), 4, answers.mixed(20))
    assert all(one["steps"] for one in kept)


def test_a_server_may_refuse_log_probabilities_but_not_fail_only_some_requests_for_them():
    speaking = api.Api("completions", "m", True)
    with running("--fault", "no_logprobs") as server:
        assert [one["steps"] for one in answers.ask(server, speaking, 4, answers.mixed(20))[0]] == [[]] * 8
    with running("--fault", "fails_once") as server, pytest.raises(Unmeasurable, match="failed: HTTP 500"):
        answers.ask(server, speaking, 4, answers.mixed(20))


def test_where_the_server_refuses_ignore_eos_the_answers_length_is_judged_in_a_series_of_its_own():
    with running("--fault", "strict") as server:
        metrics, found = measured(server, requests=2)
    assert (found.conditions, metrics["output_tokens"].gated) == ({"ignore_eos": False}, True)


def test_the_search_judges_the_rate_and_the_lengths_and_stays_under_what_the_server_can_do(monkeypatch):
    monkeypatch.setattr(rate_search, "PRECISION", 1.5)
    with running("--slots", "1", "--ttft-ms", "20", "--tpot-ms", "0") as server:
        metrics, found = measured(
            server, rate="max", max_ttft_ms=500, duration=1, burstiness=100, ignore_eos=False
        )
    # The text that is checked is that of the trial which counts.
    assert len(found.detail["written"][0]) == found.detail["requests"]
    assert [name for name, metric in metrics.items() if metric.gated] == [
        "max_rate",
        "input_tokens",
        "output_tokens",
    ]
    # It answers 50 a second, and a second's load may leave half a second's queue.
    assert 0 < metrics["max_rate"].value < 80


def test_each_trial_of_the_search_begins_at_the_same_line_of_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(rate_search, "highest_rate", lambda keeps, *_: max(filter(keeps, (3, 5))))
    (file := tmp_path / "own.txt").write_text("\n".join(f"line {number}" for number in range(20)))
    load = {"rate": "max", "max_ttft_ms": 1e6, "duration": 1, "burstiness": 1e6, "prompts": "own.txt"}
    with running("--ttft-ms", "0", "--tpot-ms", "0") as server:
        measured(server, {"own.txt": file}, **load)
        lines = [int(one["prompt"].split()[-1]) for one in served(server) if "line " in one["prompt"]]
    assert lines.count(answers.COUNT) == 2


@given(st.floats(0.1, 1000), st.floats(0.05, 20))
def test_the_search_ends_just_under_the_highest_rate(highest, guess):
    found = rate_search.highest_rate(lambda rate: rate <= highest, guess * highest, 0.001)
    assert highest / rate_search.PRECISION <= found <= highest


class Transport:
    def abort(self): ...


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.sampled_from([b"\n", b"\r\n"]), st.data())
def test_an_answer_reads_the_same_however_it_is_cut(texts, end, data):
    events = [{"choices": [{"text": text}]} for text in texts] + [{"usage": {"completion_tokens": 9}}]
    lines = [
        b": ping",
        *(b"data: " + json.dumps(e, ensure_ascii=False).encode() for e in events),
        b"data:[DONE]",
    ]

    def pieces(whole):
        cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1), max_size=8)))
        return [whole[a:b] for a, b in itertools.pairwise([0, *cuts, len(whole)])]

    chunks = [b"%x\r\n%b\r\n" % (len(one), one) for one in pieces(b"".join(line + 2 * end for line in lines))]
    connection, response = Connection(), Response(0.0)
    connection.connection_made(Transport())
    ended = []
    connection._finish, connection._reader = ended.append, connection._read(response)
    for piece in pieces(
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % b"".join(chunks)
    ):
        connection.data_received(piece)
    answer = api.read(api.Request("", b"", 9), response)
    assert (ended, answer.failure, answer.text, answer.tokens) == ([""], "", "".join(texts), 9)


def test_a_chunk_is_not_a_token():
    def event(moment, **fields):
        return moment, b"data: %b\n\n" % json.dumps(fields).encode()

    pieces = [
        event(at, choices=[{"text": text}]) for at, text in ((1, ""), (2, "a"), (4, "b c"), (8, "d e f g"))
    ]
    pieces += [event(9, usage={"completion_tokens": 7}), (9, b"data: [DONE]\n\n")]
    answer = api.read(api.Request("", b"", 7), Response(0, 10, 200, pieces))
    found = {m.name: m.value for m in figures.metrics(load.Load([answer], 10, 0, 0), figures.Bounds(0, 0, 0))}
    assert [found[name] for name in ("ttft", "tpot", "itl", "output_throughput")] == [2e6, 1e6, 3e6, 0.7]
    assert (
        api.read(api.Request("", b"", 7), Response(0, 10, 200, pieces[:3])).failure == "the answer broke off"
    )


@pytest.mark.parametrize("kind", ["completions", "chat"])
@pytest.mark.parametrize("texts", [["", "", "a", "b"], ["a", "", "", "b"], ["", "", "", ""]])
def test_a_token_without_text_arrives_like_any_other(kind, texts):
    """vLLM's chunks, in which special tokens have no text. Under `ignore_eos` an answer can be all those."""
    choices = [{"text": text} if kind == "completions" else {"delta": {"content": text}} for text in texts]
    events = [{"choices": [choice | {"token_ids": None}]} for choice in choices]
    role = {"choices": [{"delta": {"role": "assistant", "content": ""}, "token_ids": None}]}
    events = [role if kind == "chat" else {}, *events, {"usage": {"completion_tokens": 4}}]
    pieces = [(at, b"data: %b\n\n" % json.dumps(event).encode()) for at, event in enumerate(events)]
    answer = api.read(api.Request("", b"", 4), Response(0, 9, 200, [*pieces, (9, b"data: [DONE]\n\n")]))
    assert (answer.ttft, answer.tpot, answer.arrivals) == (1, 1, [1, 2, 3, 4])
    together = api.read(api.Request("", b"", 4), Response(0, 9, 200, [(1, piece) for _, piece in pieces]))
    assert together.before_text == (not any(texts))


def test_but_a_server_that_holds_back_the_text_of_every_answer_is_late():
    with running("--fault", "holds_back", "--ttft-ms", "0", "--tpot-ms", "20") as server:
        assert measured(server, requests=2)[0]["ttft"].value >= 100_000


def test_the_chosen_token_keeps_its_probability_if_a_less_likely_one_is_written_alike():
    """vLLM writes every part of a character as "", and its table keeps the last of them."""
    logprobs = {"tokens": [""], "token_logprobs": [-0.1], "top_logprobs": [{"": -9999.0, "a": -3}]}
    event = json.dumps({"choices": [{"text": "", "logprobs": logprobs}]}).encode()
    answer = api.read(api.Request("", b"", 0), Response(0, 1, 200, [(1, b"data: %b\n\n" % event)]))
    assert answer.steps == [("", {"": -0.1, "a": -3})]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_prompts_read_the_same_as_people_save_them(tmp_path, encoding):
    file = tmp_path / "prompts.jsonl"
    file.write_bytes('{"prompt": "é"}\r\n\r\n{"prompt": "b", "output_tokens": 3}\r\n'.encode(encoding))
    assert prompts.read(file, 8) == [("é", 8), ("b", 3)]
    file.write_text('{"prompt": "a"}\n{"text": "b"}')
    with pytest.raises(Unmeasurable, match="line 2: it needs a `prompt`"):
        prompts.read(file, 8)
