"""Caps, events and states, with and without workers."""

import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from devkit import BUILD
from devkit.builder import GraphBuilder
from devkit.sessions import TOLERANCE, cpu_session, relative_error
from examples.gstreamer.results import result_of
from rig import FRAME_TIME, PATIENCE, Frame, Gst, Rig, assert_like_stock, convolution

MODEL = convolution()
FREE = convolution((1, 3, "height", "width"))


@pytest.mark.parametrize("model", [MODEL, FREE], ids=["fixed", "free"])
def test_caps_change_while_frames_are_under_way(model, workers, save):
    kinds = [("NV12", 96, 64), ("RGB", 16, 12), ("I420", 48, 32), ("NV12", 96, 64)]
    frames = [Frame(*kind, seed) for kind in kinds for seed in range(4)]
    with Rig(save(model), f"workers={workers}") as rig:
        for frame in frames:
            rig.push(frame)
        rig.source.end_of_stream()
        for number, frame in enumerate(frames):
            sample = rig.sink.try_pull_sample(PATIENCE)
            assert sample.get_caps().is_equal(Gst.Caps.from_string(frame.caps()))
            assert sample.get_buffer().pts == number * FRAME_TIME
            shape = (1, 3, frame.height, frame.width) if model is FREE else (1, 3, 24, 32)
            assert_like_stock(result_of(sample.get_buffer(), "infer"), model, frame.tensor(shape))
        assert rig.message(Gst.MessageType.EOS | Gst.MessageType.ERROR).type == Gst.MessageType.EOS


def endless_for_white():
    """Its loop runs once for a black frame, and for years for a white one."""
    graph, body = GraphBuilder(), GraphBuilder()
    body.input("turn", [], np.int64)
    body.output(body.op("Identity", body.input("go", [], bool)), [], bool)
    body.output(body.op("Neg", body.input("value", [])), [])
    peak = graph.op("ReduceMax", graph.input("x", (1, 3, 8, 8)), keepdims=0)
    turns = graph.op("Cast", graph.op("Mul", peak, np.array(1e15, np.float32)), to=7)
    graph.output(graph.op("Loop", turns, np.array(True), peak, body=body.graph()))
    return graph.serialize()


def plain(level):
    frame = Frame("GRAY8", 8, 8)
    frame.planes[0][:] = level
    return frame


def push_and_see_it_arrive(rig, frame):
    arrived = threading.Event()
    rig.element.sinkpad.add_probe(
        Gst.PadProbeType.BUFFER, lambda *_: arrived.set() or Gst.PadProbeReturn.REMOVE
    )
    rig.push(frame)
    assert arrived.wait(60)


def test_a_flush_ends_the_run_and_drops_its_frame_and_so_does_stopping(workers, save):
    model = endless_for_white()
    with Rig(save(model), f"workers={workers}") as rig:
        push_and_see_it_arrive(rig, plain(255))
        assert rig.source.send_event(Gst.Event.new_flush_start())
        assert rig.source.send_event(Gst.Event.new_flush_stop(True))
        result = rig.result(plain(0))
        assert result.get_value("timestamp") == FRAME_TIME
        assert_like_stock(result, model, plain(0).tensor((1, 3, 8, 8)))
        push_and_see_it_arrive(rig, plain(255))
        rig.pipeline.set_state(Gst.State.READY)
        assert rig.pipeline.get_bus().pop_filtered(Gst.MessageType.ERROR) is None


def test_a_seek_after_the_end_starts_the_stream_again(workers, save):
    pipeline = Gst.parse_launch(
        "videotestsrc ! video/x-raw,framerate=25/1 ! berthinfer name=infer "
        f"model={save(MODEL)} workers={workers} ! appsink name=sink sync=false"
    )
    sink = pipeline.get_by_name("sink")
    pipeline.set_state(Gst.State.PAUSED)
    for first in 100, 3:
        pipeline.get_state(PATIENCE)
        start, stop = ((Gst.SeekType.SET, n * FRAME_TIME) for n in (first, first + 5))
        assert pipeline.seek(1, Gst.Format.TIME, Gst.SeekFlags.FLUSH, *start, *stop)
        pipeline.set_state(Gst.State.PLAYING)
        # No sample is kept: appsink 1.22 would write to it after the next flush.
        samples = iter(lambda: sink.try_pull_sample(PATIENCE), None)
        results = [result_of(sample.get_buffer(), "infer") for sample in samples][:5]
        for name, origin in ("stream-time", first), ("running-time", 0):
            assert [r.get_value(name) // FRAME_TIME - origin for r in results] == [0, 1, 2, 3, 4]
        assert sink.is_eos()
    pipeline.set_state(Gst.State.NULL)


@pytest.mark.parametrize("qos", [True, False])
def test_frames_that_are_already_late_are_dropped(qos, workers, save):
    frames = [Frame(seed=seed) for seed in range(6)]
    with Rig(save(MODEL), f"workers={workers}" + " qos=false" * (not qos)) as rig:
        rig.result(frames[0])
        late = Gst.Event.new_qos(Gst.QOSType.UNDERFLOW, 2, 3 * FRAME_TIME, 0)
        rig.element.srcpad.send_event(late)
        for frame in frames[1:]:
            rig.push(frame)
        buffer, expected = rig.pull(), 4 if qos else 1
        assert buffer.pts == expected * FRAME_TIME
        assert buffer.has_flags(Gst.BufferFlags.DISCONT) == qos
        assert_like_stock(result_of(buffer, "infer"), MODEL, frames[expected].tensor())
        reported = rig.pipeline.get_bus().pop_filtered(Gst.MessageType.QOS)
        assert (reported and reported.src) == (rig.element if qos else None)


@pytest.mark.parametrize(("most", "total"), [(30, 130), (-1, Gst.CLOCK_TIME_NONE)])
def test_its_latency_adds_to_that_of_a_live_source(most, total, save):
    def latency():
        query = Gst.Query.new_latency()
        assert rig.element.srcpad.query(query)
        return tuple(query.parse_latency())

    rig = Rig(save(MODEL))
    rig.source.set_properties(is_live=True, min_latency=20, max_latency=most)
    with rig:
        assert latency()[:2] == (True, 20)
        rig.element.props.latency = 100
        assert latency() == (True, 120, total)
        messages = iter(lambda: rig.pipeline.get_bus().pop_filtered(Gst.MessageType.LATENCY), None)
        assert rig.element in [message.src for message in messages]


def test_an_unlinked_output_is_an_error_even_on_the_last_frame(workers, save):
    pipeline = Gst.parse_launch(
        f"videotestsrc num-buffers=1 ! berthinfer model={save(MODEL)} workers={workers}"
    )
    pipeline.set_state(Gst.State.PLAYING)
    message = pipeline.get_bus().timed_pop_filtered(PATIENCE, Gst.MessageType.ERROR)
    pipeline.set_state(Gst.State.NULL)
    assert "not-linked" in message.parse_error()[1]


def test_a_restart_takes_the_new_model_and_keeps_no_thread_or_file(workers, save):
    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    rig, frame, counts = Rig(None, f"workers={workers}"), Frame(), []
    for layers in 1, 2, 3, 1:
        model = convolution(layers=layers)
        rig.element.props.model = str(save(model))
        with rig:
            assert_like_stock(rig.result(frame), model, frame.tensor())
        counts.append(held())
    # GStreamer keeps an idle thread or two, and ends them in its own time.
    assert counts[-1][0] <= counts[0][0]
    assert counts[-1][1] <= counts[0][1] + 2


def test_an_application_in_c_restarts_and_leaks_nothing(workers, save):
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "ASAN_OPTIONS")}
    environment |= {"G_SLICE": "always-malloc", "G_DEBUG": "fatal-warnings"}
    # A sanitized build has LeakSanitizer, which would find that GStreamer's tracer itself leaks.
    if "asan" not in os.environ.get("LD_PRELOAD", ""):
        environment["GST_TRACERS"] = "leaks"
    command = [BUILD / "bin/gst_restarts", save(MODEL), "y", str(workers)]
    ours = np.frombuffer(subprocess.check_output(command, env=environment), np.float32)
    (reference,) = cpu_session(MODEL).run(None, {"x": np.ones((1, 3, 24, 32), np.float32)})
    assert relative_error(ours, reference.ravel()) <= TOLERANCE["exact"]
