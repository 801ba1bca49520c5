"""The parts of `make gpu-check` that can be tried with no GPU."""

import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from test_gpu_tuning import STANDINS, product

from devkit import ROOT
from devkit.gpu_check import frames_per_second
from devkit.gpu_layers import layers_of, summary_of, table_of
from devkit.sessions import DEVICE, plugin_path
from devkit.variants import blurred_negative

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="`make test-gpu` builds what it needs")


@pytest.mark.parametrize("way", ["shared", "early", "staged"])
@pytest.mark.parametrize("size", [(63, 31), (64, 36)])
def test_the_vulkan_example_on_the_cpu(monkeypatch, way, size):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    rate, output = frames_per_second(ROOT / "build", plugin_path(), "cpu-stream", way, size, 5)
    assert rate > 0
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
    assert "pixel 63, 35 of frame 0" in output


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
