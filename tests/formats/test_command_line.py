import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from benchgate.suites.schema import BUILTIN_FOLDER
from tests.support.cli import BENCHGATE, benchgate


def test_help_imports_no_heavy_library():
    log = subprocess.run(
        [sys.executable, "-X", "importtime", BENCHGATE, "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {
        "numpy",
        "pandas",
        "pyarrow",
        "scipy",
        "sqlalchemy",
        "pydantic",
        "asyncssh",
        "jinja2",
        "yaml",
    }


def test_bash_completes_commands_options_and_values(tmp_path):
    script = """
        benchgate --install-completion > /dev/null && source ~/.bashrc
        function=$(complete -p benchgate | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        for line in "exp" "import --hi" "schema su"; do
            COMP_WORDS=(benchgate $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            $function benchgate; echo "${COMPREPLY[@]}"
        done
    """
    env = {**os.environ, "HOME": str(tmp_path), "PATH": f"{Path(BENCHGATE).parent}:{os.environ['PATH']}"}
    shell = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert shell.stdout.split() == ["export", "--history", "suite"], shell.stderr


SHORT_FORMS = {
    "suite": "include: g*\nbenchmarks: [copy, {name: gemm, set: {size: 64}}]\ntolerances: {tolerance: 3%}",
    "hosts": "hosts: {a: {ssh: me@a, devices: 0, mounts: /data, env: {N: 1}}, b: {devices: [0, 1]}, c: null}",
}


@pytest.mark.parametrize(
    ("kind", "text", "valid"),
    [
        *((kind, text, True) for kind, text in SHORT_FORMS.items()),
        *(
            pytest.param("suite", file.read_text(), True, id=file.name)
            for file in sorted(BUILTIN_FOLDER.glob("*.yaml"))
        ),
        ("suite", "benchmark: [gemm]", False),
        ("suite", "benchmarks: [gemm]\nlevel: all", False),
        ("suite", "benchmarks: [gemm]\nlaunches: 0", False),
        ("hosts", "hosts: {a: {shh: me@a}}", False),
    ],
)
def test_schemas_accept_files_as_written_and_mark_mistakes(kind, text, valid):
    schema = benchgate("schema", kind).json
    jsonschema.Draft202012Validator.check_schema(schema)
    errors = list(jsonschema.Draft202012Validator(schema).iter_errors(yaml.safe_load(text)))
    assert (not errors) == valid, errors
