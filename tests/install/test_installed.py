"""What is installed stands on its own, outside the checkout."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from devkit import BUILD
from devkit.builder import GraphBuilder


def output(environment, *command):
    return subprocess.check_output(command, env=environment, cwd="/", text=True)


def test_the_wheel_is_typed_and_asks_for_no_flavour_of_onnx_runtime(wheel):
    assert "-cp311-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name).name: name for name in archive.namelist()}
        metadata = archive.read(names["METADATA"]).decode().splitlines()
    assert {"py.typed", "_berth.pyi", "berth.1", "LICENSE"} <= names.keys()
    needs = [line for line in metadata if line.startswith("Requires-Dist") and "extra" not in line]
    assert needs == ["Requires-Dist: numpy"]


def test_the_wheel_is_manylinux_and_has_the_readme_and_each_bundled_licence(wheel):
    assert "-manylinux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        files = {
            name.partition(".dist-info/")[2]: archive.read(name) for name in archive.namelist()
        }
        libraries = [Path(name).name for name in archive.namelist() if "/lib/lib" in name]
    assert b"Berth runs ONNX models directly" in files["METADATA"]
    bundled = {re.match("lib([a-z]+)", name)[1] for name in libraries if "berth" not in name}
    assert bundled == {"jansson", "jpeg", "png", "pthreadpool"}
    for name in [*bundled, "openssl", "xxhash"]:
        assert b"copyright" in files[f"licenses/bundled/{name}"].lower()
    assert b"TERMS AND CONDITIONS" in files["licenses/bundled/Apache-2.0"]


def test_pips_command_uses_the_libraries_beside_it(environment):
    venv = Path(environment["PATH"].split(":")[0]).parent.resolve()
    report = json.loads(output(environment, "berth", "devices", "--json"))
    assert Path(report["berth"]["path"]).is_relative_to(venv)
    assert Path(report["onnxruntime"]["path"]).is_relative_to(venv)
    program = "import onnxruntime_ep_berth as berth; print(berth.get_library_path())"
    assert output(environment, "python", "-c", program).strip() == report["berth"]["path"]
    for library in output(
        environment, "ldd", Path(report["berth"]["path"]).parents[1] / "bin/berth"
    ).splitlines():
        if any(name in library for name in ("jansson", "libjpeg", "libpng", "pthreadpool")):
            assert str(venv) in library


def test_the_wheel_opens_the_cublas_that_pytorch_would(environment, tmp_path):
    standins = BUILD / "tests/gpu/standin/cuda"
    if not standins.is_dir():
        pytest.skip("needs the stand-ins for NVIDIA's libraries")
    (packages,) = Path(environment["PATH"].split(":")[0]).parent.glob("lib/*/site-packages")
    (folder := packages / "nvidia/cu13/lib").mkdir(parents=True)
    pips = Path(shutil.copy(standins / "libcublasLt.so.13", folder))
    graph = GraphBuilder()
    graph.output(graph.op("MatMul", graph.input("x", [3, 2048]), np.ones((2048, 8), np.float32)))
    (model := tmp_path / "model.onnx").write_bytes(graph.serialize())
    program = (
        "import sys, numpy, onnxruntime_ep_berth as berth;"
        "berth.session(sys.argv[1], 'cuda:0').run(None, {'x': numpy.ones((3, 2048), 'f')});"
        "print(open('/proc/self/maps').read())"
    )
    maps = output(environment | {"LD_LIBRARY_PATH": standins}, "python", "-c", program, model)
    assert {word for word in maps.split() if "cublas" in Path(word).name} == {str(pips.resolve())}


def test_cmakes_command_uses_the_plugin_beside_it(environment):
    prefix = Path(environment["CMAKE_PREFIX_PATH"]).resolve()
    report = json.loads(output(environment, prefix / "bin/berth", "devices", "--json"))
    plugin = output(environment, "pkg-config", "--variable=plugin", "berth").strip()
    assert Path(report["berth"]["path"]) == Path(plugin).resolve()
    assert Path(plugin).resolve().is_relative_to(prefix)
