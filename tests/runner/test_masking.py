"""Which variables count as secret, and that no way of cutting a stream lets one through. All are made up."""

import base64
import json
import math
import shutil
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate_runner.errors import describe
from benchgate_runner.masking import Mask
from benchgate_runner.protocol import Case
from benchgate_runner.supervisor import profiling
from tests.support.jobs import JobFolder

TOKEN = "made-up-token-for-tests"


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("HF_TOKEN", TOKEN, TOKEN),
        ("HF_TOKEN", f"{TOKEN}\n", TOKEN),
        ("db_password", "hunter2", "hunter2"),
        ("WANDB_API_KEY", "abcdefg", "abcdefg"),
        ("LICENCE_KEY", "plain words only", "plain words only"),
        ("AWS_SECRET_ACCESS_KEY", "/q7X9k2Mw4Vb8Nr3+Ty6U", "/q7X9k2Mw4Vb8Nr3+Ty6U"),
        ("ANYTHING", "hf_qZxKmWvBnRtYuPaSdFgHjLcE", "hf_qZxKmWvBnRtYuPaSdFgHjLcE"),
        ("HEADER", "Bearer 3f9a1c7e5b2d8f4a", "3f9a1c7e5b2d8f4a"),
        ("REPOSITORY", "https://3f9a1c7e5b2d8f4a@example.com/stack.git", "3f9a1c7e5b2d8f4a"),
        ("LOGIN", "bench:3f9a1c7e5b2d8f4a", "3f9a1c7e5b2d8f4a"),
        ("ALERTS", "https://example.com/hooks/3f9a1c7e5b2d8f4a", "3f9a1c7e5b2d8f4a"),
        ("SETTINGS", '{"key":"3f9a1c7e5b2d8f4a"}', "3f9a1c7e5b2d8f4a"),
        ("PROXY", "http://me:open%20sesame@example.com", "open sesame"),
        ("PIN_SECRET", "123456", "123456"),
        ("A_SECRET", 'back\\slash "é"', json.dumps('back\\slash "é"')[1:-1]),
        ("A_SECRET", "back\\slash", repr("back\\slash")[1:-1]),
        ("A_SECRET", "a b/c+d", "a%20b%2Fc%2Bd"),
        ("A_SECRET", "a b/c+d", "a%20b/c%2Bd"),
        ("A_SECRET", "a b/c+d", "a+b%2Fc%2Bd"),
        ("A_SECRET", "a b/c+d", r"a b\/c+d"),
        ("A_SECRET", "p@ssword!", "p%40ssword!"),
        ("A_SECRET", "it's mine", r"it'\''s mine"),
        ("A_SECRET", "this&that", r"this\u0026that"),
        ("A_SECRET", 'say "é"', r"say \"é\""),
        ("A_SECRET", "sésame", r"s\xc3\xa9same"),
        ("A_SECRET", "hunter2", "aHVudGVyMg=="),
        ("A_SECRET", TOKEN * 4, base64.encodebytes(4 * TOKEN.encode()).decode().strip()),
    ],
)
def test_a_secret_is_replaced_by_its_variables_name(name, value, printed):
    assert Mask({name: value}).text(f"<{printed}>") == f"<${{{name}}}>"


@given(
    st.binary(max_size=7), st.text("az~?>9", min_size=6, max_size=12), st.binary(max_size=4), st.booleans()
)
def test_a_secret_within_base64_leaves_at_most_a_character_at_each_end(before, secret, after, for_url):
    encode = base64.urlsafe_b64encode if for_url else base64.b64encode
    masked = Mask({"A_SECRET": f"A{secret}"}).data(encode(before + f"A{secret}".encode() + after))
    start, end = masked.rstrip(b"=").split(b"${A_SECRET}")
    assert len(start) <= math.ceil(len(before) * 4 / 3)
    assert len(end) <= math.ceil(len(after) * 4 / 3) + 1


WRITERS = st.sampled_from(
    [
        lambda text: json.dumps({"body": text}),
        lambda text: json.dumps({"body": text}, ensure_ascii=False),
        lambda text: repr({"body": text}),
        lambda text: repr(text.encode()),
        lambda text: urlencode({"body": text}),
    ]
)


@given(st.text("a'\"\\/&@ é%", min_size=1, max_size=6), WRITERS, WRITERS)
def test_a_secret_is_found_in_a_text_that_another_quotes(middle, inner, outer):
    secret = f"open{middle}sesame"
    masked = Mask({"A_SECRET": secret}).text(outer(inner(secret)))
    assert "sesame" not in masked
    assert "${A_SECRET}" in masked


def test_ordinary_settings_stay_readable():
    settings = {
        "NCCL_ALGO": "Ring",
        "NCCL_IB_HCA": "mlx5_0,mlx5_1,mlx5_2",
        "USE_AUTH": "1",
        "TOKENIZERS_PARALLELISM": "disabled",
        "MAX_TOKENS": "1000000",
        "SORT_KEY": "latency",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "PYTORCH_VERSION": "2.5.0a0+b465a5843b7c.nv24.09",
        "CUDA_VISIBLE_DEVICES": "GPU-8de47821-9ed2-75e0-acc4-4a46b03f8b35",
        "MODEL": "meta-llama/Llama-3.1-8B-Instruct",
        "CLASS": "AutoModelForSequenceClassification",
        "PWD": "/work/jobs/3f9a1c7e5b2d8f4a3f9a1c7e",
        "HF_TOKEN_PATH": "/run/secrets/token",
    }
    assert not Mask(settings)


def test_a_file_that_a_benchmark_writes_is_masked_on_the_host_and_its_source_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    (tmp_path / "settings").write_text(TOKEN)
    plugin = f"""
        @benchmark(providers=["numpy"])
        def keeps(inputs):
            os.link("{tmp_path}/settings", os.path.join(sys.argv[-1], "artifacts", "kept"))
            raise Unsupported("that is all")
    """
    job = JobFolder(tmp_path, [Case("keeps", "numpy")], plugin).run()
    assert (job.path / "artifacts" / "kept").read_text() == "${HF_TOKEN}"
    assert (tmp_path / "settings").read_text() == TOKEN


def test_a_secret_of_digits_leaves_figures_alone():
    assert Mask({"PASSWORD": "123456"}).text("0.123456 1234567 123456.5") == "0.123456 1234567 123456.5"


def test_a_long_message_is_masked_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert "made" not in describe(ValueError("x" * 378 + TOKEN + "x" * 400))


@given(st.lists(st.sampled_from(["abcabc", "abcabcdef", "abc", "a", "def", "\n"])), st.integers(1, 12))
def test_a_stream_is_masked_as_its_whole_would_be(parts, size):
    mask, whole = Mask({"A_TOKEN": "abcabc", "B_TOKEN": "abcabcdef"}), "".join(parts).encode()
    written = held = b""
    for start in range(0, len(whole), size):
        masked, held = mask.split(held + whole[start : start + size])
        written += masked
    assert written + mask.data(held) == mask.data(whole)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error_and_does_not_hang_the_writer(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    with (
        pytest.raises(OSError, match="No space"),
        Mask({"TOKEN": TOKEN}).appending_to(tmp_path / "log") as pipe,
    ):
        pipe.write_bytes(bytes(2**21))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("tool", ["trace", "nsys"])
def test_a_profiler_is_started_without_the_variables_that_the_profiled_process_has(
    tmp_path, monkeypatch, tool
):
    if tool == "nsys" and not shutil.which("nsys"):
        pytest.skip("needs Nsight Systems")
    for name, value in {"HF_TOKEN": TOKEN, "CUDA_API_KEY": TOKEN, "SETTING": "made-up-setting"}.items():
        monkeypatch.setenv(name, value)
    # With no GPU, nsys records the whole process, and in place of a case this notes what it was given.
    whole = [word for word in profiling._ARGUMENTS["nsys"] if not word.startswith("--capture-range")]
    monkeypatch.setitem(profiling._ARGUMENTS, "nsys", whole)
    (tmp_path / "order").write_text(
        "cbuiltins\nexec\n(Vimport os, shutil; "
        f"open('{tmp_path}/seen', 'w').write(os.environ['HF_TOKEN'] + os.environ['SETTING']); "
        f"shutil.copyfile('/proc/self/environ', '{tmp_path}/p.trace.json'); raise SystemExit\ntR."
    )
    report = profiling._record(tool, tmp_path / "p", tmp_path / "order").read_bytes()
    assert (tmp_path / "seen").read_text() == f"{TOKEN}made-up-setting"
    assert b"PYTHONPATH" in report
    assert b"made-up" not in report
    assert not (tmp_path / "order.env").exists()
