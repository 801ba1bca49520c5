import pytest

from devkit.gstreamer import use_element
from devkit.serving import use_build

use_build()
use_element()


@pytest.fixture
def save(tmp_path):
    def write(model):
        path = tmp_path / f"model-{len(list(tmp_path.iterdir()))}.onnx"
        path.write_bytes(model)
        return path

    return write


@pytest.fixture(params=[1, 3], ids=lambda count: f"workers={count}")
def workers(request):
    return request.param
