import pytest

from benchgate_runner.host import devices
from tests.support.inference import Bench


@pytest.fixture
def cpu(tmp_path):
    """Measures on ONNX Runtime, unless a case names another provider."""
    return Bench(tmp_path, devices.cpu(), "onnxruntime")
