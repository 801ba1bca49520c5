"""The caller's SessionOptions apply to berth.session, and stay usable."""

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_berth as berth
import pytest

import small_models
from devkit import BUILD
from devkit.builder import GraphBuilder

pytestmark = pytest.mark.filterwarnings("error")
ONES = {"x": np.ones((1, 256), np.float32)}
CPU = "CPUExecutionProvider"


def test_one_object_serves_any_device_any_options_and_a_stock_session(capfd):
    options, model = ort.SessionOptions(), small_models.doubling()
    options.intra_op_num_threads = 2
    with pytest.raises(Exception, match="exact, fast"):
        berth.session(model, session_options=options, precision="quick")
    for device, threads, rest in [
        ("cpu", 1, {"precision": "fast"}),
        ("cpu-stream", 1, {}),
        ("cpu", None, {}),
    ]:
        session = berth.session(model, device, threads=threads, session_options=options, **rest)
        assert session.get_providers() == [berth.get_ep_names()[device != "cpu"], CPU]
        assert session.get_session_options().intra_op_num_threads == (threads or 2)
        np.testing.assert_allclose(session.run(None, ONES)[0], 2, rtol=1e-3)
    with pytest.raises(RuntimeError, match="does not have"):
        session.get_session_options().get_session_config_entry(
            "ep.berthexecutionprovider.precision"
        )
    assert ort.InferenceSession(model, options).get_providers() == [CPU]
    assert (options.has_providers(), options.intra_op_num_threads) == (False, 2)
    assert capfd.readouterr() == ("", "")


def test_what_the_caller_set_applies_each_time(tmp_path):
    graph = GraphBuilder()
    weight = graph.constant(np.ones((256, 256), np.float32))
    model = small_models.finish(
        graph, {"y": graph.op("MatMul", graph.input("x", ["n", 256]), weight)}
    )
    given = np.full((256, 256), 3, np.float32)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(given)
    options.add_initializer(weight, value)
    options.add_free_dimension_override_by_name("n", 1)
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.enable_profiling = True
    for name in "first", "second":
        options.profile_file_prefix = str(tmp_path / name)
        session = berth.session(model, session_options=options)
        assert session.get_inputs()[0].shape == [1, 256]
        assert (session.run(None, ONES)[0] == 3 * 256).all()
        applied = session.get_session_options()
        assert applied.get_session_config_entry("session.load_model_format") == "ONNX"
        assert [session.end_profiling()] == [str(path) for path in tmp_path.glob(f"{name}*")]


def test_options_for_a_model_in_orts_format(tmp_path):
    saving, options = ort.SessionOptions(), ort.SessionOptions()
    saving.optimized_model_filepath = str(tmp_path / "model.ort")
    saving.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(small_models.doubling(), saving)
    options.add_session_config_entry("session.load_model_format", "ORT")
    session = berth.session(tmp_path / "model.ort", session_options=options)
    assert (session.run(None, ONES)[0] == 2).all()


def with_custom_operator():
    model = onnx.load_from_string(small_models.doubling())
    model.opset_import.append(onnx.helper.make_opsetid("test", 1))
    model.graph.node.append(onnx.helper.make_node("Answer", ["y"], ["z"], domain="test"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [1]))
    return model.SerializeToString()


def test_custom_operators_apply_each_time():
    options = ort.SessionOptions()
    with pytest.raises(Exception, match="not a registered"):
        berth.session(with_custom_operator(), session_options=options)
    assert not options.has_providers()
    options.register_custom_ops_library(str(BUILD / "tests/libcustom_operator.so"))
    by_name = berth.get_ep_name() in ort.get_available_providers()
    for device in "cpu", "cpu-stream" if by_name else "cpu":
        session = berth.session(with_custom_operator(), device, threads=1, session_options=options)
        assert session.get_providers()[0] == berth.get_ep_names()[device != "cpu"]
        assert session.run(["z"], ONES)[0] == 42
    assert (options.has_providers(), options.intra_op_num_threads) == (not by_name, 0)


def test_the_callers_providers_stay_first_each_time():
    options, model = ort.SessionOptions(), small_models.doubling()
    options.add_provider(CPU, {})
    for _ in range(2):
        session = berth.session(model, session_options=options)
        assert session.get_providers() == [CPU, berth.get_ep_name()]
    with pytest.raises(ValueError, match="make new ones"):
        berth.session(model, session_options=options, precision="fast")
