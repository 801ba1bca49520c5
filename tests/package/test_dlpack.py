"""Other libraries' arrays on the host, and copies of ours."""

from pathlib import Path

import numpy as np
import onnxruntime_ep_berth as berth
import pytest

import small_models
from frameworks import Array, read_capsule


@pytest.mark.parametrize("version", [None, (1, 0), (1, 3)])
@pytest.mark.parametrize("device", [1, 3, 11])
def test_a_producer_of_any_version_gives_inputs_and_outputs(version, device):
    x, y = np.ones((2, 256), np.float32), np.zeros((2, 256), np.float32)
    ours = [Array(each.ctypes.data, each.shape, (device, 0), version) for each in (x, y)]
    berth.run(berth.session(small_models.doubling()), {"x": ours[0]}, {"y": ours[1]})
    assert (y == 2).all()
    assert [each.exports for each in ours] == [0, 0]


def test_the_oldest_producers_name_no_device_and_may_make_their_array_on_demand():
    class Oldest:
        def __dlpack__(self):
            return np.full((1024, 256), 3, np.float32).__dlpack__()

    y = np.zeros((1024, 256), np.float32)
    berth.run(berth.session(small_models.doubling()), {"x": Oldest()}, {"y": y})
    assert (y == 6).all()


def test_an_empty_array_needs_no_address():
    x, y = Array(0, (0, 256)), Array(0, (0, 256))
    berth.run(berth.session(small_models.doubling()), {"x": x}, {"y": y})
    assert x.exports == y.exports == 0


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"flags": 1}, ValueError, "read-only"),
        ({"flags": 2}, ValueError, "read-only"),
        ({"version": (2, 0)}, BufferError, "version is 2"),
        ({"device": (8, 0)}, BufferError, "device type 8"),
        ({"device": (2, 99)}, ValueError, "cuda:99"),
        ({"shape": (-2, 256)}, BufferError, "negative"),
        ({"shape": (1 << 40, 1 << 40)}, BufferError, "too large"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_and_given_back(options, error, cause):
    x, room = np.ones((2, 256), np.float32), np.zeros((2, 256), np.float32)
    y = Array(room.ctypes.data, **{"shape": room.shape} | options)
    with pytest.raises(error, match=cause):
        berth.run(berth.session(small_models.doubling()), {"x": x}, {"y": y})
    assert y.exports == 0
    assert not room.any()


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(
    ("shape", "strides"),
    [((2, 3), None), ((2, 3), (4, 16)), ((2, 3), (0, 4)), ((), None), (0, None)],
)
def test_a_copy_is_writable_and_apart(read_only, shape, strides):
    memory = berth.Memory.create(64)
    memory.tensor(16).numpy()[:] = range(16)
    tensor = berth.Memory.from_fd(memory, read_only=read_only).tensor(shape, "float32", 4, strides)
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    copy = np.from_dlpack(tensor, copy=True)
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors
    np.testing.assert_array_equal(copy, tensor.numpy(), strict=True)
    copy[...] = -1
    assert memory.tensor(16).numpy().tolist() == list(range(16))
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=True)
    assert read_capsule(capsule).flags == 2


def test_a_tensor_is_not_moved_to_a_gpu():
    with pytest.raises(BufferError, match="only where it lies"):
        berth.Memory.create(64).tensor(4).__dlpack__(dl_device=(2, 0), copy=True)
