"""The command and the Direct3D example, under Wine and on the Windows build of ONNX Runtime."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from devkit import ROOT
from devkit.builder import GraphBuilder, random_weight
from devkit.models.resnet import RandomWeights, resnet

BUILD = ROOT / "build/windows"
PLUGIN = BUILD / "bin/onnxruntime_ep_berth.dll"


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def ort_library(age):
    return on_drive(ROOT / f".deps/windows/ort-{age}/onnxruntime/capi/onnxruntime.dll")


def command(*arguments):
    return ["wine", BUILD / "bin/berth.exe", *map(str, arguments)]


def berth(*arguments, succeeds=True, stdin=None):
    done = subprocess.run(
        command(*arguments, "--json"), input=stdin, capture_output=True, timeout=120
    )
    assert (done.returncode == 0) == succeeds, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every path has characters that no old code page holds together."""
    path = tmp_path / "é世 界"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("BERTH_ORT", ort_library("newest"))
    return path


def save(folder, model, x):
    """Returns the model's path, and what the Linux build's own provider makes of x.npy."""
    path = folder / "modèle.onnx"
    path.write_bytes(model)
    np.save(folder / "x.npy", x)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return on_drive(path), session.run(None, {session.get_inputs()[0].name: x})[0]


def save_product(folder):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    graph.output(
        graph.op("MatMul", graph.input("x", ["n", 256]), random_weight(rng, 256, 256)), None
    )
    return save(folder, graph.serialize(), rng.standard_normal((5, 256), np.float32))


def assert_close(path, expected, tolerance=1e-4):
    assert np.linalg.norm(np.load(path) - expected) < tolerance * np.linalg.norm(expected)
    path.unlink()


def test_resnet_is_right_with_each_kernel_device_and_runtime(folder):
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    model, expected = save(folder, resnet(18, RandomWeights()), x)
    for settings in [
        ["--ort", ort_library("oldest")],
        ["--option", "max_isa=portable"],
        ["--option", "max_isa=avx2", "--precision", "fast"],
        ["--device", "cpu-stream", "--threads", 3],
    ]:
        berth("run", model, "x.npy", "-o", "résultat.npy", *settings)
        assert_close(folder / "résultat.npy", expected, 2e-2 if "fast" in settings else 1e-4)
    explained = berth("explain", model, "x.npy")
    assert explained["regions"]
    assert not explained["declined"]


@pytest.mark.parametrize("name", ["x.png", "x.jpg"])
def test_a_picture_is_read_and_a_damaged_one_refused(folder, name):
    graph = GraphBuilder()
    graph.output(graph.op("Identity", graph.input("x", [1, 16, 16, 3], np.uint8)), dtype=np.uint8)
    (folder / "model.onnx").write_bytes(graph.serialize())
    Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype="u1")).save(name)
    berth("run", "model.onnx", name, "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0], np.asarray(Image.open(name), float), atol=1)
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:-60] + b"\xff\xd9" + content[-58:])
    error = berth("run", "model.onnx", name, succeeds=False)["error"]
    assert re.search("PNG file is damaged|JPEG file cannot be read", error)


def objdump(option, path):
    return subprocess.check_output(["x86_64-w64-mingw32-objdump", option, path], text=True)


def test_no_wide_vector_is_moved_as_if_it_were_aligned():
    """GCC may spill one to a stack that is not, and Wine's stacks can hide the fault."""
    code = objdump("--disassemble", PLUGIN)
    assert re.search(r"vmovups .*%zmm", code)
    assert not re.search(r"vmov(ap[sd]|dqa\d*) .*%[yz]mm", code)


def test_the_libraries_export_their_own_api_and_need_only_the_system():
    system = {"advapi32", "api-ms-win-core-synch-l1-2-0", "bcrypt", "kernel32", "msvcrt", "ntdll"}
    exports = []
    for library in PLUGIN, BUILD / "bin/libberth.dll":
        tables = objdump("--private-headers", library)
        assert set(re.findall(r"dll name: (.*)\.dll", tables.lower())) <= system
        exports.append(set(re.findall(r"^\t\[ *\d+\] (\w+)$", tables, re.MULTILINE)))
    headers = "".join(path.read_text() for path in ROOT.glob("include/berth/*.h"))
    unlinked = set(re.findall(r"(?:typedef|static inline) [\w *]+?\b(berth_\w+)\(", headers))
    functions = set(re.findall(r"\b(berth_\w+)\((?!\))", headers)) - unlinked
    of_plugin = {name for name in functions if name.startswith("berth_ep_")}
    assert exports == [of_plugin | {"CreateEpFactories", "ReleaseEpFactory"}, functions - of_plugin]


def test_a_shape_that_cannot_be_planned_is_an_error(folder):
    """The planner leaves through longjmp. Given no frame, that does not unwind the stack."""
    (call,) = re.findall(
        r"((?:.*\n){8}).*call.*<_setjmp>", objdump("--disassemble=try_lowering", PLUGIN)
    )
    assert re.search(r"xor +%edx,%edx", call)
    graph = GraphBuilder()
    product = graph.op("MatMul", graph.input("x", ["n", "k"]), np.eye(256, dtype=np.float32))
    graph.output(product, None)
    (folder / "model.onnx").write_bytes(graph.serialize())
    np.save(folder / "x.npy", np.ones((2, 3), np.float32))
    assert "its weights take 256" in berth("run", "model.onnx", "x.npy", succeeds=False)["error"]


def test_devices_finds_a_wheel_and_lists_the_types_of_windows(folder, monkeypatch):
    packages = folder / "Python/Python313/site-packages"
    packages.mkdir(parents=True)
    (packages / "onnxruntime").symlink_to(ROOT / ".deps/windows/ort-oldest/onnxruntime")
    monkeypatch.delenv("BERTH_ORT")
    # Wine sets this variable itself, so only a program of Windows can change it.
    monkeypatch.setenv("FOLDER", on_drive(folder))
    line = ["wine", "cmd", "/c", "set", "APPDATA=%FOLDER%&&", "berth", "devices", "--json"]
    report = json.loads(subprocess.check_output(line, timeout=120))
    assert report["onnxruntime"]["version"] == "1.24.2"
    assert report["berth"]["path"].endswith(PLUGIN.name)
    types = json.dumps(report["devices"])
    assert "d3d12-fence" in types
    assert "opaque-win32" in types
    assert "opaque-fd" not in types


def test_a_library_is_found_on_the_path_but_never_in_the_working_folder(folder, monkeypatch):
    library = ROOT / ".deps/windows/ort-oldest/onnxruntime/capi/onnxruntime.dll"
    (folder / library.name).symlink_to(library)
    entries = os.environ["WINEPATH"] + ";;.;"
    monkeypatch.setenv("WINEPATH", entries)
    assert "cannot load" in berth("devices", "--ort", library.name, succeeds=False)["error"]
    monkeypatch.setenv("WINEPATH", entries + on_drive(folder))
    assert berth("devices", "--ort", library.name)["onnxruntime"]["version"] == "1.24.2"


def test_an_output_with_a_devices_name_is_saved_in_a_file(folder):
    graph = GraphBuilder()
    graph.output(graph.op("Neg", graph.input("x", [3])), None)
    graph.nodes[0].output[0] = graph.outputs[0].name = "aux"
    model, expected = save(folder, graph.serialize(), np.ones(3, np.float32))
    berth("run", model, "x.npy", "-o", "saved")
    assert_close(folder / "saved/aux_.0.npy", expected)


def test_the_cache_is_filled_listed_and_cleared(folder):
    model, expected = save_product(folder)
    for _ in range(2):
        options = ["--option", "cache_dir=poids/世", "-o", "y.npy"]
        berth("run", model, "-", *options, stdin=(folder / "x.npy").read_bytes())
        assert_close(folder / "y.npy", expected)
    [entry] = berth("cache", "poids/世")["entries"]
    assert entry["last_used"][:2] == "20"
    assert not entry["in_use"]
    berth("cache", "poids/世", "--clear")
    assert [path.suffix for path in (folder / "poids/世").iterdir()] == [".lock"]


@contextmanager
def serve(model):
    line = command("serve", model, "--socket", "modèle.sock", "--json")
    with subprocess.Popen(line, stdout=subprocess.PIPE) as server:
        try:
            yield server
        finally:
            server.kill()


def send(folder, expected):
    berth("send", "--socket", "modèle.sock", "--wait", 60, "x.npy", "-o", "y.npy")
    assert_close(folder / "y.npy", expected)


def test_a_server_answers_and_stops_at_control_c(folder):
    model, expected = save_product(folder)
    with serve(model) as server:
        for _ in range(3):
            send(folder, expected)
        berth("send", "--socket", "modèle.sock", "--model", "modèle", "x.npy")
        assert berth("status", "--socket", "modèle.sock")["models"][0]["requests"] == 4
        second = berth("serve", model, "--socket", "modèle.sock", succeeds=False)
        assert "another program is listening" in second["error"]
        too_large = ["--input-capacity", "2G", "x.npy"]
        refusal = berth("send", "--socket", "modèle.sock", *too_large, succeeds=False)
        assert "--max-bytes" in refusal["error"]
        server.send_signal(signal.SIGINT)
        assert json.loads(server.communicate(timeout=60)[0])["requests"] == 4
    assert not (folder / "modèle.sock").exists()


def test_a_killed_server_leaves_no_socket(folder):
    model, expected = save_product(folder)
    with serve(model):
        send(folder, expected)
    deadline = time.monotonic() + 30
    while (folder / "modèle.sock").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    error = berth("send", "--socket", "modèle.sock", "x.npy", succeeds=False)["error"]
    assert "no server is listening" in error


@pytest.mark.parametrize("device", ["cpu-stream", "cuda:0", "hip:0"])
def test_the_direct3d_example_runs_on_the_stand_ins(folder, monkeypatch, device):
    graph = GraphBuilder()
    graph.op("Neg", graph.input("frame", [1, 4, 64, 64]))
    graph.nodes[-1].output[0] = "result"
    graph.output("result", [1, 4, 64, 64])
    (folder / "model.onnx").write_bytes(graph.serialize())
    for path in [BUILD / "bin/d3d12_example.exe", *BUILD.glob("tests/windows/direct3d/*.dll")]:
        shutil.copy(path, folder)
    drivers = [on_drive(BUILD / "tests/gpu/standin" / vendor) for vendor in ("cuda", "hip")]
    monkeypatch.setenv("WINEPATH", ";".join(drivers))
    monkeypatch.setenv("WINEDLLOVERRIDES", os.environ["WINEDLLOVERRIDES"] + ";d3d12,dxgi=n")
    arguments = [ort_library("newest"), on_drive(PLUGIN), "model.onnx", device]
    said = subprocess.check_output(
        ["wine", "d3d12_example.exe", *arguments], timeout=120, text=True
    )
    assert "20 frames were right" in said
    assert ("is shared" in said) == (device != "cpu-stream")
