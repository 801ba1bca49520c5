"""Models, the properties that shape their input, and their results."""

import re
import subprocess
import sys

import numpy as np
import pytest

from devkit.builder import GraphBuilder
from devkit.models import model_path
from devkit.photos import DEVIATION, MEAN
from examples.gstreamer.results import output_of, result_of
from rig import FRAME_TIME, Frame, Gst, Rig, assert_like_stock, convolution, identity

MODEL = convolution()
IMAGENET = 'mean="<0.485,0.456,0.406>" std="<0.229,0.224,0.225>"'


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "exact"), ("cpu", "fast"), ("cpu-stream", "exact")]
)
def test_resnet_on_a_1080p_frame(device, precision):
    model, frame = model_path("resnet18-imagenet"), Frame("NV12", 1920, 1080)
    with Rig(model, f"device={device} precision={precision} threads=2 {IMAGENET}") as rig:
        result = rig.result(frame)
    tensor = frame.tensor((1, 3, 224, 224), mean=tuple(MEAN), std=tuple(DEVIATION))
    assert_like_stock(result, model, tensor, precision)


@pytest.mark.parametrize("device", ["cpu", "cpu-stream"])
def test_the_options_reach_berth(device, save, tmp_path):
    cache, frame = tmp_path / "packed", Frame()
    options = f"berth,cache_dir={cache},cache_limit_mb=64,fusion=off"
    with Rig(save(MODEL), f'device={device} options="{options}"') as rig:
        result = rig.result(frame)
    assert_like_stock(result, MODEL, frame.tensor())
    assert list(cache.iterdir())


@pytest.mark.parametrize(
    ("dims", "properties", "shape", "settings"),
    [
        ((1, 24, 32, 3), "order=bgr", (1, 24, 32, 3), {"order": "bgr"}),
        ((1, 1, 24, 32), "mean=<0.5> std=<2>", (1, 1, 24, 32), {"mean": 0.5, "std": 2}),
        ((1, 3, 9, 9), "filter=antialiased", (1, 3, 9, 9), {"filter": "antialiased"}),
        ((1, 3, 40, 40), "fit=letterbox pad=<1>", (1, 3, 40, 40), {"fit": "letterbox", "pad": 1}),
        (("n", 3, "h", "w"), "", (1, 3, 46, 70), {}),
        (("n", 3, "h", "w"), "width=20 height=10", (1, 3, 10, 20), {}),
        (("n", 3, "h", "w"), "crop=<2,4,30,20>", (1, 3, 20, 30), {"crop": (2, 4, 30, 20)}),
        (("n", "h", "w", "c"), "layout=nhwc", (1, 46, 70, 3), {}),
    ],
)
def test_the_input_is_what_the_model_and_the_properties_ask_for(
    dims, properties, shape, settings, save
):
    with Rig(save(identity(dims)), properties) as rig:
        assert np.array_equal(
            output_of(rig.result(Frame()), "y"), Frame().tensor(shape, **settings)
        )


def test_an_input_of_bytes_gets_the_pixels_themselves(save):
    frame = Frame("RGB", 70, 46)
    with Rig(save(identity((1, 46, 70, 3), np.uint8))) as rig:
        pixels = output_of(rig.result(frame), "y")
    assert pixels.dtype == np.uint8
    assert np.array_equal(pixels.reshape(46, -1), frame.planes[0])


@pytest.mark.parametrize(
    ("dtype", "properties", "steps", "zero"),
    [(np.float16, "", 1, 0), (np.int8, "scale=0.02 zero-point=-9", 50, -9)],
)
def test_an_input_of_halves_or_a_quantised_one(dtype, properties, steps, zero, save):
    with Rig(save(identity((1, 3, 24, 32), dtype)), properties) as rig:
        found = output_of(rig.result(Frame()), "y")
    assert found.dtype == dtype
    assert np.abs(found - (steps * Frame().tensor() + zero)).max() < steps / 99


def test_outputs_of_any_type_and_size_outlive_later_frames_and_the_element(workers, save):
    graph = GraphBuilder()
    x = graph.input("x", (1, 3, 24, 32))
    graph.output(x)
    graph.output(graph.op("ReduceMax", x, keepdims=0))
    for limit in 0.9, 2:
        bright = graph.op("Greater", x, np.array(limit, np.float32))
        graph.output(graph.op("NonZero", bright), dtype=np.int64)
    model, frames = graph.serialize(), [Frame(seed=seed) for seed in range(8)]
    with Rig(save(model), f"workers={workers}") as rig:
        results = [rig.result(frame) for frame in frames]
    del rig
    for result, frame in zip(results, frames, strict=True):
        assert_like_stock(result, model, frame.tensor())


def test_each_of_two_elements_keeps_its_result_through_a_converter(save):
    second, frame = identity((1, 3, 8, 8)), Frame()
    after = f"berthinfer name=second model={save(second)} ! videoconvertscale ! "
    with Rig(save(MODEL), after=f"{after} video/x-raw,format=RGB,width=16 !") as rig:
        rig.push(frame)
        buffer = rig.pull()
    assert_like_stock(result_of(buffer, "infer"), MODEL, frame.tensor())
    assert_like_stock(result_of(buffer, "second"), second, frame.tensor((1, 3, 8, 8)))


def test_a_frame_that_comes_again_loses_its_old_result(save):
    frame = Frame()
    with Rig(save(MODEL)) as rig:
        rig.push(frame)
        first = rig.pull()
        Gst.util_set_object_arg(rig.element, "order", "bgr")
        again = rig.result(frame, first.copy_deep())
    assert_like_stock(result_of(first, "infer"), MODEL, frame.tensor())
    assert_like_stock(again, MODEL, frame.tensor(order="bgr"))


def test_messages_come_in_order_and_only_when_asked_for(workers, save):
    frames = [Frame(seed=seed) for seed in range(7)]
    with Rig(save(MODEL), f"workers={workers} fit=letterbox") as rig:
        rig.result(frames[0])
        rig.element.props.post_messages = True
        for frame in frames[1:]:
            rig.push(frame)
        messages = [rig.message(Gst.MessageType.ELEMENT) for _ in frames[1:]]
    for number, message in enumerate(messages, start=1):
        result = message.get_structure()
        assert (message.src, result.get_name()) == (rig.element, "berth")
        assert_like_stock(result, MODEL, frames[number].tensor(fit="letterbox"))
        times = [result.get_value(name) for name in ("timestamp", "stream-time", "running-time")]
        assert times == [number * FRAME_TIME] * 3
        picture = [result.get_value(f"picture-{name}") for name in ("x", "y", "width", "height")]
        assert picture == [0, 1, 32, 21]
        assert result.get_value("y.argmax") == output_of(result, "y").argmax()
        assert result.get_value("y.max") == output_of(result, "y").max()


def test_gst_launch_shows_results_and_the_element_prints_nothing(save):
    pipeline = (
        "videotestsrc pattern=green num-buffers=3 ! "
        f"berthinfer model={save(identity((1, 3, 1, 1)))} post-messages=true ! fakesink"
    ).split()
    shown = subprocess.check_output(["gst-launch-1.0", "-m", *pipeline], text=True)
    assert re.findall(r"y\.argmax=\(guint64\)(\d+)", shown) == ["1"] * 3
    quiet = subprocess.run(["gst-launch-1.0", "-q", *pipeline], capture_output=True, check=True)
    assert quiet.stdout + quiet.stderr == b""


@pytest.mark.parametrize("start", ["import numpy; Gst.init(None)", "Gst.init(None); import numpy"])
def test_an_exception_inside_ort_is_an_error_whichever_starts_first(start, save):
    """That decides which unwinder libstdc++ is bound to."""
    pipeline = f"videotestsrc ! berthinfer model={save(MODEL)} options=berth,colour=red ! fakesink"
    program = (
        f"import gi; gi.require_version('Gst', '1.0'); from gi.repository import Gst; {start};"
        f"pipeline = Gst.parse_launch({pipeline!r});"
        "assert pipeline.set_state(Gst.State.PLAYING) == Gst.StateChangeReturn.FAILURE"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def two_inputs():
    graph = GraphBuilder()
    graph.output(graph.op("Add", *(graph.input(name, (1, 3, 8, 8)) for name in "ab")))
    return graph.serialize()


@pytest.mark.parametrize(
    ("model", "properties", "domain", "cause"),
    [
        (None, "", "resource", "the model property is not set"),
        (None, "model=/nowhere.onnx", "resource", '"/nowhere.onnx": No such file or directory'),
        (b"not a model", "", "resource", "Protobuf parsing failed"),
        (two_inputs(), "", "resource", "the model has 2 inputs"),
        (identity((1, 3, 8, 8), np.int64), "", "resource", '"x" is int64, not float32, float16'),
        (identity((1, 100)), "", "resource", "[1, 100], which is not that of one picture"),
        (MODEL, "device=tpu", "resource", 'there is no device "tpu"'),
        (MODEL, "options=berth,colour=red", "resource", "weight_sharing"),
        (MODEL, "options=berth,cache_dir=007", "resource", "cache_dir=(string)NAME"),
        (MODEL, "session-config=ort,session.load_model_format=ORT", "resource", "ORT model"),
        (MODEL, "mean=<1,2>", "library", "mean has 2 values, not one or three"),
        (MODEL, "std=<0>", "library", "std has a 0"),
        (MODEL, "crop=<1,2,3>", "library", "crop has 3 values"),
        (MODEL, "crop=<-1,0,8,8>", "library", "crop has the negative value -1"),
        (MODEL, "crop=<0,0,99,8>", "stream", "leaves the frame of 70x46"),
        (MODEL, "width=16", "stream", "[1, 3, 24, 32]"),
    ],
    ids=lambda value: "model" if isinstance(value, bytes) else None,
)
def test_a_bad_model_or_setting_is_an_error_that_names_it(model, properties, domain, cause, save):
    with Rig(model and save(model), properties) as rig:
        rig.push(Frame())
        error = rig.error()
    assert cause in error.message
    assert error.domain == f"gst-{domain}-error-quark"


def test_a_missing_onnx_runtime_is_an_error(save, monkeypatch):
    monkeypatch.setenv("BERTH_ORT", "/nowhere/libonnxruntime.so")
    pipeline = f"videotestsrc num-buffers=1 ! berthinfer model={save(MODEL)} ! fakesink".split()
    ended = subprocess.run(["gst-launch-1.0", *pipeline], capture_output=True, text=True)
    assert ended.returncode > 0
    assert "berthinfer0: /nowhere/libonnxruntime.so: cannot open" in ended.stderr
