"""The parts of `make gpu-check` that can be tried with no GPU."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from test_gpu_tuning import STANDINS, product

from bench import gpu
from bench.cases import Case
from devkit import ROOT, gpu_check
from devkit.gpu_check import frames_per_second
from devkit.gpu_layers import layers_of, summary_of, table_of
from devkit.gpu_targets import TARGETS
from devkit.sessions import DEVICE, plugin_path
from devkit.variants import blurred_negative

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="`make test-gpu` builds what it needs")


@pytest.mark.parametrize("way", ["shared", "early", "joined", "staged"])
@pytest.mark.parametrize(("size", "in_flight"), [((63, 31), 1), ((64, 36), 3)])
def test_the_vulkan_example_on_the_cpu(monkeypatch, way, size, in_flight):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    rate, output = frames_per_second(
        ROOT / "build", plugin_path(), "cpu-stream", way, size, 5, in_flight
    )
    assert rate > 0
    assert (gpu_check.NOT_JOINED in output) == (way == "joined")
    assert "Validation" not in output


def test_the_vulkan_example_notices_one_wrong_pixel_in_a_corner(monkeypatch):
    model = onnx.load_from_string(blurred_negative(64, 36))
    flaw = np.zeros((1, 36, 64, 4), np.uint8)
    flaw[0, -1, -1, 2] = 1
    model.graph.initializer.append(onnx.numpy_helper.from_array(flaw, "flaw"))
    model.graph.node[-1].output[0] = "right"
    model.graph.node.append(onnx.helper.make_node("Add", ["right", "flaw"], ["result"]))
    monkeypatch.setattr("devkit.gpu_check.blurred_negative", lambda *_: model.SerializeToString())
    build = ROOT / "build"
    rate, output = frames_per_second(build, plugin_path(), "cpu-stream", "shared", (64, 36), 5)
    assert rate == 0
    assert "pixel 63, 35 of frame 1" in output


@pytest.mark.parametrize("library_path", ["", "build/tests/gpu/standin/cuda"])
def test_without_a_real_gpu_the_check_says_so_and_fails(library_path):
    visible = "0" if library_path else ""
    result = subprocess.run(
        [sys.executable, "-m", "devkit.gpu_check", "build"],
        cwd=ROOT,
        env=os.environ | {"LD_LIBRARY_PATH": library_path, "CUDA_VISIBLE_DEVICES": visible},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert ("stand-in" if library_path else "no CUDA device") in result.stderr


@pytest.mark.skipif(not STANDINS, reason="needs the stand-ins")
def test_the_report_on_layers_has_each_sides_time_and_why_a_library_lost(monkeypatch):
    monkeypatch.setenv("STANDIN_LIBRARY", "wrong")
    layers = layers_of(*product(), tuning="all")
    assert re.search(r"product 3x38x1032 in \d+ blocks .* guess .*; kernel ", table_of(layers))
    assert re.fullmatch(r"1 product \d+ µs, cuBLASLt failed: off by .*", summary_of(layers))


@pytest.mark.skipif(DEVICE != "cuda:0", reason="the check is for CUDA")
def test_berths_engines_are_timed_and_a_wrong_one_gets_no_figure(monkeypatch, capsys):
    model, _ = product("rows", 16, 8, addend=False)
    case = Case("tiny", lambda rng: [{"x": rng.random((n, 16), np.float32)} for n in (2, 1, 3)])
    monkeypatch.setattr(gpu, "model_path", lambda name: model)
    monkeypatch.setattr(gpu.median_microseconds, "__defaults__", (1e-3,))
    monkeypatch.setitem(gpu.sessions.TOLERANCE, "exact", -1)
    engines = ["fast", "fast-queued", "fast-new-shapes"]
    gpu.time_engines(case, [*engines, "exact"])
    printed = capsys.readouterr()
    assert [json.loads(line)["engine"] for line in printed.out.splitlines()] == engines
    assert "tiny is off by" in printed.err


# Microseconds that meet each target with little to spare.
PASSING = {"fast": 100, "fast-queued": 104, "fast-new-shapes": 149, "exact": 100}
PASSING |= {"torch-compile": 151, "torch-fp16": 141, "torch-fp32": 171}


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, []),
        ({("vit-s", "torch-compile"): 130}, ["compiled"]),
        ({("vit-s", "torch-compile"): 99, ("espcn", "torch-compile"): 900}, ["compiled"]),
        ({("vit-s", "torch-compile"): None}, ["compiled"]),
        ({("vit-b", "torch-fp16"): 130}, ["large"]),
        ({("vit-b", "torch-fp16"): 99, ("resnet34-720p", "torch-fp16"): 900}, ["large"]),
        ({("upscaler-1080p", "fast-queued"): 106}, ["queued"]),
        ({("minilm-free", "fast-new-shapes"): 151}, ["new-length"]),
        ({("resnet18", "exact"): 110}, ["exact"]),
    ],
)
def test_the_check_fails_for_each_target_that_is_missed(monkeypatch, tmp_path, changes, missed):
    def execute(command, seconds):
        name, *engines = command[3:]
        times = {engine: changes.get((name, engine), PASSING[engine]) for engine in engines}
        results = [{"engine": e, "median": time, "spread": 0} for e, time in times.items() if time]
        return True, "\n".join(map(json.dumps, results))

    monkeypatch.setattr(gpu_check, "execute", execute)
    monkeypatch.setattr(gpu_check, "LOGS", tmp_path)
    check = gpu_check.Check(ROOT / "build")
    check.speed()
    assert [name for name, passed in check.verdicts if not passed] == [f"speed-{x}" for x in missed]
    assert sum(name.startswith("speed-") for name, _ in check.verdicts) == len(TARGETS)


def test_what_has_no_time_left_is_stopped_and_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_check, "LOGS", tmp_path)
    monkeypatch.setattr(gpu_check, "BUDGET_SECONDS", 0)
    check = gpu_check.Check(ROOT / "build")
    assert "stopped after 0 s" in check.run("endless", ["sleep", "600"], 600)
    assert check.verdicts == [("endless", False)]
