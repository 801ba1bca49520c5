"""Constants that do not simply lie in the model's file."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from checks import assert_matches_cpu, assert_same, noise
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


@devices
@pytest.mark.parametrize("fusion", ["on", "off"])
@pytest.mark.parametrize(("axis", "index"), [(0, "rows"), (1, "rows"), (0, np.array(7))])
def test_a_table_of_halves_stays_mapped(tmp_path, rng, device, fusion, axis, index):
    table, file = noise(rng, 300, 301).astype(np.float16), tmp_path / "table"
    table.tofile(file)
    graph, feed = GraphBuilder(), {"rows": np.array([0, 5, -1])}
    graph.input("rows", [3], np.int64)
    rows = graph.op("Gather", "table", index, axis=axis)
    graph.output(rows, dtype=np.float16)
    graph.output(graph.op("Neg", rows), dtype=np.float16)
    tensor = onnx.TensorProto(name="table", dims=table.shape, data_type=10, data_location=1)
    tensor.external_data.add(key="location", value="table")
    graph.initializers.append(tensor)
    (path := tmp_path / "model.onnx").write_bytes(graph.serialize())
    session = berth_session(path, 1, {"fusion": fusion}, optimize=False, device=device)
    expected = table.take(feed["rows"] if isinstance(index, str) else index, axis)
    assert placement(session)[1] == []
    np.testing.assert_array_equal(session.run(None, feed), [expected, -expected])
    assert str(file) in Path("/proc/self/maps").read_text()


def test_an_external_table_at_an_odd_offset(tmp_path, rng):
    case = Lookup(tmp_path, rng, offset=3)
    case.check(berth_session(case.path))


class Layers:
    """A model, and another with other values in some initializers, which the application gives."""

    def __init__(self, rng, names, dtype=np.float32, overridable=False):
        shapes = {"filter": (8, 3, 3, 3), "bias": (8,), "matrix": (6, 40), "shift": (40,)}
        own = {name: noise(rng, *shape).astype(dtype) for name, shape in shapes.items()}
        self.given = {name: noise(rng, *shapes[name]).astype(dtype) for name in names}
        self.values = [ort.OrtValue.ortvalue_from_numpy(x) for x in self.given.values()]
        self.feed = {"x": noise(rng, 1, 3, 8, 8).astype(dtype)}
        self.model, self.replaced = (
            self.build(weights, dtype, names if overridable else [])
            for weights in (own, own | self.given)
        )

    @staticmethod
    def build(weights, dtype, inputs):
        graph = GraphBuilder()
        x = graph.op(
            "Relu", graph.op("Conv", graph.input("x", [1, 3, 8, 8], dtype), "filter", "bias")
        )
        graph.output(graph.op("Add", graph.op("MatMul", x, "matrix"), "shift"), dtype=dtype)
        graph.initializers += [onnx.numpy_helper.from_array(x, name) for name, x in weights.items()]
        for name in inputs:
            graph.input(name, weights[name].shape, dtype)
        return graph.serialize()

    def supply(self, options):
        for name, value in zip(self.given, self.values, strict=True):
            options.add_initializer(name, value)


@devices
@pytest.mark.parametrize("fusion", ["on", "off"])
@pytest.mark.parametrize("names", [["matrix"], ["bias"], ["filter", "bias", "matrix", "shift"]])
def test_supplied_initializers_are_used(rng, device, fusion, names):
    case = Layers(rng, names)
    session = berth_session(case.model, 1, {"fusion": fusion}, device=device, configure=case.supply)
    assert placement(session)[1] == []
    assert_matches_cpu(session, case.replaced, case.feed)


def test_supplied_halves_are_used(rng):
    case = Layers(rng, ["filter", "shift"], np.float16)
    (ours,) = berth_session(case.model, configure=case.supply).run(None, case.feed)
    np.testing.assert_array_equal(ours, berth_session(case.replaced).run(None, case.feed)[0])


@devices
@pytest.mark.parametrize("supplied", [False, True])
def test_overridable_initializers(rng, device, supplied):
    case = Layers(rng, ["matrix"], overridable=True)
    session = berth_session(case.model, device=device, configure=case.supply if supplied else None)
    default = case.replaced if supplied else case.model
    assert_matches_cpu(session, default, case.feed, case.feed | {"matrix": noise(rng, 6, 40)})


def test_a_supplied_initializer_of_another_type_is_refused(rng):
    value = ort.OrtValue.ortvalue_from_numpy(np.zeros((6, 40), np.int32))
    with pytest.raises(
        Exception, match=r"AddInitializer gave for 'matrix' must be .* model's type"
    ):
        berth_session(Layers(rng, []).model, configure=lambda o: o.add_initializer("matrix", value))


def test_reading_supplied_initializers_leaves_no_trace(rng, tmp_path, capfd):
    case = Layers(rng, ["matrix"])
    berth_session(case.model, configure=case.supply, profile=tmp_path / "profile").end_profiling()
    assert len(list(tmp_path.iterdir())) == 1
    assert capfd.readouterr() == ("", "")


@devices
@pytest.mark.parametrize(
    ("table", "matrix"),
    [("supplied", "file"), ("external", "external"), ("external", "supplied"), ("bytes", "bytes")],
)
def test_replaced_external_data(tmp_path, rng, device, table, matrix):
    case = Lookup(tmp_path, rng)
    ways = {name: way for name, way in [("table", table), ("matrix", matrix)] if way != "file"}
    arrays = {name: noise(rng, *getattr(case, name).shape) for name in ways}
    values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}

    def replace(options):
        for name, way in ways.items():
            array = arrays[name]
            setattr(case, name, array)
            if way == "supplied":
                options.add_initializer(name, values[name])
            elif way == "external":
                options.add_external_initializers([name], [values[name]])
            else:
                add = options.add_external_initializers_from_files_in_memory
                add([f"data/{name}"], [array.view(np.uint8).ravel()], [array.nbytes])

    session = berth_session(case.path, device=device, configure=replace)
    assert_same(session.run(None, {"rows": ROWS}), [case.table[ROWS] @ case.matrix])


def test_a_supplied_initializer_in_device_memory_is_refused(rng):
    # Only a binding lets Python wrap an address as a tensor on a device.
    case, memory = Layers(rng, []), np.zeros((1, 8, 6, 40), np.float32)
    info = berth_devices()["cpu-stream"].memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    kinds = ort.capi._pybind_state.OrtDevice
    place = kinds(kinds.npu(), kinds.default_memory(), info.device_vendor_id, info.device_id)
    session = berth_session(case.model, device="cpu-stream")
    binding = session.io_binding()
    name = session.get_outputs()[0].name
    binding._iobinding.bind_output(name, place, np.float32, [6, 40], memory.ctypes.data)
    (value,) = binding.get_outputs()
    with pytest.raises(Exception, match="AddInitializer gave for 'matrix' must be in the host's"):
        berth_session(case.model, configure=lambda o: o.add_initializer("matrix", value))
