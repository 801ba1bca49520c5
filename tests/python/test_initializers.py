"""Constants that do not simply lie in the model's file."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from checks import assert_same, noise
from devkit.builder import GraphBuilder
from devkit.sessions import DEVICE, berth_devices, berth_session, placement

ROWS = np.array([0, 5, 999, 2047])
FOLDER_OPTION = "session.model_external_initializers_file_folder_path"

devices = pytest.mark.parametrize("device", ["cpu", "cpu-stream"] if DEVICE == "cpu" else [DEVICE])


class Lookup:
    """Rows of a table of 8 MiB, times a matrix. Both are external data, each in its own file."""

    def __init__(self, folder, rng, offset=0):
        self.table, self.matrix = noise(rng, 2048, 1024), noise(rng, 1024, 32)
        graph = GraphBuilder()
        rows = graph.op("Gather", "table", graph.input("rows", [4], np.int64))
        graph.output(graph.op("MatMul", rows, "matrix"))
        (folder / "data").mkdir()
        self.files = {name: folder / "data" / name for name in ("table", "matrix")}
        for name, file in self.files.items():
            array = getattr(self, name)
            file.write_bytes(bytes(offset) + array.tobytes())
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=1, data_location=1)
            tensor.external_data.add(key="location", value=f"data/{name}")
            tensor.external_data.add(key="offset", value=str(offset))
            graph.initializers.append(tensor)
        self.path = folder / "model.onnx"
        self.path.write_bytes(graph.serialize())

    def check(self, session):
        assert placement(session)[1] == []
        assert_same(session.run(None, {"rows": ROWS}), [self.table[ROWS] @ self.matrix])

    def mappings(self, name):
        return len(
            re.findall(re.escape(str(self.files[name])), Path("/proc/self/maps").read_text())
        )


@devices
@pytest.mark.parametrize("offset", [0, 4100])
@pytest.mark.parametrize("source", ["path", "relative path", "bytes"])
def test_an_external_table_stays_mapped(tmp_path, monkeypatch, rng, device, offset, source):
    case = Lookup(tmp_path, rng, offset)
    berth_devices()  # their drivers may be on a relative path
    monkeypatch.chdir(tmp_path if source == "relative path" else "/")
    if source == "bytes":
        config = {FOLDER_OPTION: str(tmp_path)}
        session = berth_session(case.path.read_bytes(), device=device, config=config)
    else:
        session = berth_session(case.path if source == "path" else "model.onnx", device=device)
    case.files["table"].unlink()
    case.check(session)
    assert (case.mappings("table"), case.mappings("matrix")) == (1, 0)
    del session
    assert case.mappings("table") == 0


def test_an_external_table_at_an_odd_offset(tmp_path, rng):
    case = Lookup(tmp_path, rng, offset=3)
    case.check(berth_session(case.path))
