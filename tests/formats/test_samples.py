"""Real files of other tools, where they lie beside the checkout. Their SOURCES.md lists values from each."""

import re

import pytest

from benchgate.formats import read_runs
from tests.support.cli import SAMPLES, benchgate, needs_samples

pytestmark = needs_samples
FILES = sorted((SAMPLES / "formats").glob("*/*"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_listed_values_are_read_and_a_file_passes_against_itself(file):
    section = (SAMPLES / "formats" / "SOURCES.md").read_text().partition(f"**{file.name}**")[2]
    listed = re.findall(r"^- (.*) \| .* \| (\S+) \| (\S+)$", section, re.MULTILINE)[:2]
    assert len(listed) == 2
    [run] = read_runs(file)
    for label, value, unit in listed:
        cases = [r.case for r in run.results if (r.value, r.unit or "none") == (float(value), unit)]
        name = re.match(r"(size )?([^,]+)", label)[2]
        assert any(name in case for case in cases), (label, cases)
    assert benchgate("compare", file, file).code == 0
