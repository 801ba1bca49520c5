"""What a caller can do to a run from outside: stop it, narrow it, and profile it."""

import json
import os
import re
import threading
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from checks import noise, whole_session
from devkit.builder import GraphBuilder, random_weight
from devkit.sessions import berth_session


def chain(rng, layers, width):
    graph = GraphBuilder()
    x = graph.input("x", ["rows", width])
    weight = graph.constant(random_weight(rng, width, width))
    for _ in range(layers):
        x = graph.op("Tanh", graph.op("MatMul", x, weight))
    graph.output(x)
    return graph.serialize()


@pytest.mark.parametrize("threads", [1, 2])
def test_terminate_stops_a_region_that_has_begun(rng, threads):
    # Run to its end, this is 10^13 multiply-adds.
    session = whole_session(chain(rng, 1200, 1024), threads)
    x = noise(rng, 8192, 1024)
    result = np.zeros_like(x)
    binding, options = session.io_binding(), ort.RunOptions()
    binding.bind_cpu_input("x", x)
    name = session.get_outputs()[0].name
    binding.bind_output(name, "cpu", 0, result.dtype, result.shape, result.ctypes.data)
    message = ""
    # ORT has its own message for a flag that is set before the region begins.
    for delay in (0.05, 0.5, 5):
        options.terminate = False
        timer = threading.Timer(delay, setattr, (options, "terminate", True))
        timer.start()
        with pytest.raises(Exception, match="terminate") as raised:
            session.run_with_iobinding(binding, options)
        timer.join()
        if "the run was terminated" in (message := str(raised.value)):
            break
    assert "the run was terminated" in message
    assert not result.any()
    assert np.isfinite(session.run(None, {"x": x[:1]})[0]).all()


def test_a_run_can_leave_the_sessions_threads_asleep(rng):
    def settled():
        """How often each of the pool's threads has gone to sleep, once all of them have."""
        while True:
            text = "".join((task / "status").read_text() for task in pool)
            if text.count("(sleeping)") == len(pool):
                return re.findall(r"\nvoluntary_ctxt_switches:\s*(\d+)", text)
            time.sleep(0.01)

    before = set(Path("/proc/self/task").iterdir())
    session, x = whole_session(chain(rng, 4, 256), 2), {"x": noise(rng, 256, 256)}
    pool = set(Path("/proc/self/task").iterdir()) - before
    alone, wrong = ort.RunOptions(), ort.RunOptions()
    alone.add_run_config_entry("berth.threads", "1")
    wrong.add_run_config_entry("berth.threads", "-1")
    asleep = settled()
    (y,) = session.run(None, x, alone)
    assert settled() == asleep
    np.testing.assert_array_equal(session.run(None, x)[0], y)
    assert settled() != asleep or os.cpu_count() == 1
    with pytest.raises(Exception, match="not a number from 1 up"):
        session.run(None, x, wrong)


@pytest.mark.skipif(ort.__version__.startswith("1.24."), reason="providers can profile from 1.25")
def test_each_layer_is_in_the_profile(rng, tmp_path):
    session = berth_session(chain(rng, 3, 256), profile=tmp_path / "profile")
    for _ in range(2):
        session.run(None, {"x": noise(rng, 64, 256)})
    events = json.loads(Path(session.end_profiling()).read_text())

    layers = [event for event in events if event["cat"] == "Kernel"]
    assert [layer["name"] for layer in layers] == ["MatMul_0", "MatMul_2", "MatMul_4"] * 2
    assert all(layer["args"]["kernel"].startswith("gemm") for layer in layers)
    runs = [event for event in events if event["name"] == "model_run"]
    slack = 1000  # microseconds, between two clocks
    for index, layer in enumerate(layers):
        run = runs[index // 3]
        assert run["ts"] - slack <= layer["ts"] <= run["ts"] + run["dur"] + slack
        assert 0 < layer["dur"] <= run["dur"]


@pytest.mark.skipif(ort.__version__.startswith("1.24."), reason="providers can profile from 1.25")
def test_a_node_name_stays_text_in_the_profile(rng, tmp_path):
    graph = GraphBuilder()
    graph.output(graph.op("Relu", graph.op("Neg", graph.input("x", [4]))))
    graph.nodes[0].name = 'a "name" \\ with\nall sorts'
    session = berth_session(graph.serialize(), profile=tmp_path / "profile")
    session.run(None, {"x": noise(rng, 4)})
    events = json.loads(Path(session.end_profiling()).read_text())
    (layer,) = (event for event in events if event["cat"] == "Kernel")
    assert layer["name"] == "a _name_ _ with_all sorts"
