"""The package and the command on a GPU, or on the stand-in for its driver."""

import json
import mmap
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_berth as berth
import pytest

import small_models
from devkit.builder import GraphBuilder
from devkit.serving import BERTH, serve, status
from frameworks import Gpu, read_capsule

GPUS = [name for name in berth.devices() if not name.startswith("cpu")]
ON_STANDIN = "standin" in os.environ.get("LD_LIBRARY_PATH", "")
SHAPE = 2, 256
pytestmark = pytest.mark.parametrize("device", GPUS)


@pytest.mark.parametrize("queued", [False, True])
def test_a_frame_goes_through_the_devices_own_memory(device, queued):
    host, own = berth.Memory.create(1 << 16), berth.Memory.create(1 << 16, device)
    shared = berth.Memory.from_fd(host, device=device, handle_type="raw-fd")
    shape = 1, 3, 2, 256
    x, y = own.tensor(shape), shared.tensor(shape, offset=1 << 15)
    session = berth.session(small_models.doubling(shape), device)
    stream = berth.Stream.create(device) if queued else None
    done = berth.Semaphore.create()
    for number in 1, 2:
        host.tensor(64, "uint8").numpy()[:] = 51 * number
        shared.image("r8", 8, 8).to_tensor(x, stream=stream)
        berth.run(session, {"x": x}, {"y": y}, signal=(done, number), stream=stream)
        done.wait(number, timeout=60)
        np.testing.assert_allclose(host.tensor(shape, offset=1 << 15), 0.4 * number, rtol=1e-5)
    with pytest.raises(BufferError, match="DLPack"):
        x.numpy()
    assert x.__dlpack_device__() == (2 if device.startswith("cuda") else 10, int(device[-1]))


def test_crops_become_a_batch_and_go_back_to_an_image(device):
    host = berth.Memory.create(1 << 16)
    shared = berth.Memory.from_fd(host, device=device, handle_type="raw-fd")
    host.tensor((4, 4), "uint8").numpy()[:] = pixels = np.arange(16).reshape(4, 4) * 17
    own, stream = berth.Memory.create(4096, device), berth.Stream.create(device)
    frame, crops = shared.image("r8", 4, 4), [(0, 0, 2, 2), (3, 2, 2, 2)]
    frame.to_tensor(own.tensor((2, 3, 2, 2), "float16"), crop=crops, stream=stream)
    second = own.tensor((3, 2, 2), "float16", offset=24)
    shared.image("rgba8", 2, 2, offset=256, pitch=64).from_tensor(second, stream=stream)
    stream.synchronize()
    written = host.image("rgba8", 2, 2, offset=256, pitch=64).plane().numpy()
    assert written[..., 1].tolist() == [[pixels[2, 3], 0], [pixels[3, 3], 0]]
    with pytest.raises(ValueError, match="a GPU needs"):
        frame.to_tensor(np.empty((3, 2, 2), np.float32))


def test_the_hosts_arrays_are_copied_on_each_run(device):
    session = berth.session(small_models.doubling(), device)
    x, y = np.zeros((2, 256), np.float32), np.zeros((2, 256), np.float32)
    for value in 1, 2:
        x[:] = value
        berth.run(session, {"x": x}, {"y": y})
        assert (y == 2 * value).all()


@pytest.fixture
def framework(device):
    if not ON_STANDIN:
        pytest.skip("plays a framework on the stand-in")
    with Gpu(device) as gpu:
        yield gpu


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_run_waits_for_a_frameworks_own_tensors(device, framework, version):
    session = berth.session(small_models.doubling(), device)
    x, y = framework.empty(SHAPE, version=version), framework.empty(SHAPE, version=version)
    for value in 1, 2:
        framework.write_late(x.address, np.full(SHAPE, value, np.float32))
        berth.run(session, {"x": x}, {"y": y})
        assert (framework.read(y.address, SHAPE) == 2 * value).all()
    earlier = framework.read_late(y.address, SHAPE)
    berth.run(session, {"x": np.zeros(SHAPE, np.float32)}, {"y": y})
    assert not framework.read(y.address, SHAPE).any()
    assert (earlier == 4).all()
    assert x.exports == y.exports == 0
    with pytest.raises(ValueError, match=f"'x' is on {device}, but the session is on cpu"):
        berth.run(berth.session(small_models.doubling()), {"x": x}, {"y": y})


def test_a_run_waits_for_the_framework_that_our_tensors_were_exported_to(device, framework):
    session = berth.session(small_models.doubling(), device)
    x, y = (berth.Memory.create(2048, device).tensor(SHAPE) for _ in range(2))
    address, done = framework.from_dlpack(x), berth.Semaphore.create()
    for value, signal in (1, None), (2, (done, 1)):
        framework.write_late(address, np.full(SHAPE, value, np.float32))
        berth.run(session, {"x": x.memory.tensor(SHAPE)}, {"y": y}, signal=signal)
        assert (np.from_dlpack(y, device="cpu") == 2 * value).all()
    earlier = framework.read_late(framework.from_dlpack(y), SHAPE)
    berth.run(session, {"x": np.zeros(SHAPE, np.float32)}, {"y": y})
    framework.synchronize()
    assert (earlier == 4).all()


def test_a_conversion_waits_for_the_framework_on_either_side(device, framework):
    image = berth.Memory.create(64, device).image("r8", 8, 8)
    tensor = berth.Memory.create(256, device).tensor((1, 8, 8))
    framework.write_late(framework.from_dlpack(image.plane()), np.full(64, 51, np.uint8))
    image.to_tensor(tensor)
    earlier = framework.read_late(framework.from_dlpack(tensor), (64,))
    berth.Memory.create(64, device).image("r8", 8, 8).to_tensor(tensor)
    framework.synchronize()
    np.testing.assert_allclose(earlier, 0.2, rtol=1e-5)


def test_a_copy_waits_for_the_framework_and_is_apart(device, framework):
    memory, values = berth.Memory.create(64, device), np.arange(16, dtype=np.float32)
    address = framework.from_dlpack(memory.tensor(16))
    framework.write_late(address, values)
    capsule = memory.tensor(4, offset=8).__dlpack__(max_version=(1, 0), copy=True)
    framework.write_late(address, -values)
    strided = memory.tensor((2, 2), offset=4, strides=(4, 16))
    assert np.from_dlpack(strided, device="cpu").tolist() == [[-1, -5], [-2, -6]]
    assert framework.read(read_capsule(capsule).tensor.data, (4,)).tolist() == [2, 3, 4, 5]
    with pytest.raises(BufferError, match="only where it lies"):
        np.from_dlpack(strided, device="cpu", copy=False)


@pytest.mark.skipif(ON_STANDIN, reason="needs a real GPU")
@pytest.mark.parametrize("owner", ["torch", "berth"])
def test_a_run_waits_for_pytorch_on_any_stream(device, owner):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch for this GPU")
    place = device.replace("hip", "cuda")
    session = berth.session(small_models.doubling(), device)
    with torch.cuda.device(place):
        y = torch.zeros(SHAPE, device=place)
        x = (
            torch.zeros_like(y)
            if owner == "torch"
            else berth.Memory.create(2048, device).tensor(SHAPE)
        )
        written = torch.from_dlpack(x)
        torch.cuda.synchronize()
        for value, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 25):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(1 << 22)
                written.fill_(value)
                berth.run(session, {"x": x}, {"y": y})
                assert (y == 2 * value).all()


def test_orts_public_api_runs_in_place_too(device, monkeypatch):
    if device.startswith("hip") or not hasattr(ort, "OrtDeviceVendorId"):
        pytest.skip("this ONNX Runtime's public API has no name for the device")
    monkeypatch.delattr(ort.capi._pybind_state, "OrtValueVector")
    session = berth.session(small_models.doubling(), device)
    x, y = np.ones(SHAPE, np.float32), berth.Memory.create(2048, device).tensor(SHAPE)
    berth.run(session, {"x": x}, {"y": y})
    berth.run(session, {"x": y}, {"y": x})
    assert (x == 4).all()


def test_the_command_serves_and_explains(device, save, socket_path):
    model = save(small_models.doubling())
    with serve(model, socket_path, "--device", device), berth.connect(socket_path) as client:
        for value in range(6):
            assert (client.run({"x": np.full((2, 256), value)})["y"] == 2 * value).all()
    report = json.loads(subprocess.check_output([BERTH, "explain", model, "-d", device, "--json"]))
    assert [copy["bytes"] for copy in report["copies"]] == [1024, 1024]


def test_the_server_reads_frames_where_they_lie_on_the_gpu(device, save, socket_path):
    shape, count, size = (1, 3, 2, 256), 64, 3 * 2 * 256 * 4
    host = berth.Memory.create(1 << 16)
    mapped = berth.Memory.from_fd(host, device=device, handle_type="raw-fd")
    stream, decoded = berth.Stream.create(device), berth.Memory.create(1 << 16, device)

    def fill(tensor, value):
        host.tensor(tensor.shape, tensor.dtype).numpy()[:] = value
        stream.copy(tensor, mapped.tensor(tensor.shape, tensor.dtype))
        stream.synchronize()

    def check(client, value, crossings=1):
        """The result crosses the bus, and only an input of the host's does too."""
        before = status(socket_path)["copied_bytes"]
        client.submit()
        np.testing.assert_allclose(client.collect()["y"], np.full(shape, 2 * value), rtol=1e-5)
        assert status(socket_path)["copied_bytes"] - before == crossings * size

    model = save(small_models.doubling(shape))
    with serve(model, socket_path, "--device", device):
        client = berth.connect(socket_path, device=device, input_capacity=1 << 13)
        if ON_STANDIN and device.endswith(":1"):
            with pytest.raises(NotImplementedError, match="does not export memory"):
                client.tensor("x")
            return
        for value in 1, 2, 3:
            room = client.frame("x", "r8", 8, 8)
            assert room.memory.device == device
            fill(room, 51 * value)
            check(client, 0.2 * value)
            fill(client.tensor("x"), value)
            check(client, value)
            fill(decoded.tensor(count, "uint8", value * count), 17 * value)
            client.image("x", decoded.image("r8", 8, 8, offset=value * count))
            check(client, value / 15)
            client.image("x", host.image("r8", 8, 8))
            check(client, value / 15, crossings=2)
    with serve(model, socket_path), pytest.raises(berth.FailedError, match="runs on cpu"):
        berth.connect(socket_path).image("x", decoded.image("r8", 8, 8))


def test_explain_names_what_measuring_chose(device, save):
    graph = GraphBuilder()
    graph.output(graph.op("MatMul", graph.input("x", [3, 2048]), np.ones((2048, 8), np.float32)))
    command = [BERTH, "explain", save(graph.serialize()), "-d", device, "--json"]
    (layer,) = json.loads(subprocess.check_output(command))["layers"]
    measured = re.fullmatch(r"(product|cuBLASLt) .* \(guess .*; kernel .*\)", layer["kernel"])
    assert bool(measured) == device.startswith("cuda")


def run_behind_a_drivers_wait(device):
    """One thread does all, and the stand-in aborts on a load or a free that would block."""
    fd = os.memfd_create("standin-semaphore")
    os.ftruncate(fd, 8)
    state = np.frombuffer(mmap.mmap(fd, 8), np.uint64)
    ready = berth.Semaphore.from_fd(fd, device=device)
    graph = GraphBuilder()
    y = graph.op("MatMul", graph.input("x", ["rows", 2048]), np.ones((2048, 8), np.float32))
    # With no fusion each is a region, and ONNX Runtime allocates what lies between.
    graph.output(graph.op("MatMul", y, np.ones((8, 2048), np.float32)))
    session = berth.session(graph.serialize(), device, fusion="off")
    (name,) = (output.name for output in session.get_outputs())
    host, stream = berth.Memory.create(1 << 22), berth.Stream.create(device)
    shared = berth.Memory.from_fd(host, device=device, handle_type="raw-fd")
    for number, rows in enumerate([3, 3, 200], 1):
        x, y = (shared.tensor((rows, 2048), offset=offset) for offset in (0, 1 << 21))
        berth.run(session, {"x": x}, {name: y}, wait=(ready, number), stream=stream)
        host.tensor((rows, 2048)).numpy()[:] = state[0] = number
        stream.synchronize(timeout=60)
        assert (host.tensor((rows, 2048), offset=1 << 21).numpy() == number * 2048 * 8).all()


def test_a_cold_process_waits_runs_and_only_then_signals(device):
    if device != "cuda:0" or not ON_STANDIN:
        pytest.skip("needs a semaphore of the stand-in for CUDA")
    code = f"import conftest, test_gpu; test_gpu.run_behind_a_drivers_wait({device!r})"
    paths = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    subprocess.run([sys.executable, "-c", code], env=os.environ | paths, check=True, timeout=120)
