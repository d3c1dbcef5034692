import functools

import pytest

from benchgate.store import Store
from tests.support.scripted import ScriptedFleet


@pytest.fixture
def scripted(tmp_path):
    with Store.open() as store:
        yield functools.partial(ScriptedFleet, store, tmp_path)
