"""Pre-packing and the sharing of weights, through ONNX Runtime."""

import json
import multiprocessing
import os
import re
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from checks import assert_matches_cpu, noise
from devkit.builder import GraphBuilder, random_weight
from devkit.sessions import berth_session, placement

NO_PRE_PACKING = {"session.disable_prepacking": "1"}
devices = pytest.mark.parametrize("device", ["cpu", "cpu-stream"])

# The operator, the shapes of its input, weight and optional addend, and its attributes.
LONE_NODES = {
    "conv": ("Conv", (2, 6, 11, 9), (10, 3, 3, 2), (10,), {"group": 2, "strides": [2, 1]}),
    "padded": ("Conv", (1, 5, 9, 9), (7, 5, 3, 3), None, {"pads": [1, 0, 2, 1]}),
    "same": ("Conv", (1, 5, 9, 8), (7, 5, 2, 2), None, {"auto_pad": "SAME_LOWER"}),
    "dilated": ("Conv", (1, 5, 20), (7, 5, 3), (7,), {"dilations": [2], "kernel_shape": [3]}),
    "matmul": ("MatMul", (2, 5, 37), (37, 71), None, {}),
    "batches": ("MatMul", (3, 5, 37), (3, 37, 9), None, {}),
    "gemm": (
        "Gemm",
        (37, 5),
        (71, 37),
        (71,),
        {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5},
    ),
}


@pytest.fixture
def log(monkeypatch, capfd):
    """Gives what sessions have logged since it was last called."""
    monkeypatch.setenv("BERTH_ORT_LOG_LEVEL", "1")
    return lambda: capfd.readouterr().err


def account(text):
    """The bytes of weights that were packed, and those that were found ready."""
    lines = re.findall(r"weights: (\d+) bytes packed, (\d+) found", text)
    return sum(int(packed) for packed, _ in lines), sum(int(found) for _, found in lines)


def in_ort_cache(text):
    return re.findall(r"at (0x\w+) in ONNX Runtime's cache", text)


def lone_node(name, weight_as_input=False):
    op_type, x_shape, w_shape, addend_shape, attributes = LONE_NODES[name]
    rng = np.random.default_rng(0)
    feed = {"x": noise(rng, *x_shape)}
    weight = noise(rng, *w_shape)
    graph = GraphBuilder()
    operands = [graph.input("x", x_shape), graph.input("w", w_shape) if weight_as_input else weight]
    if op_type != "MatMul":
        operands.append(addend_shape and noise(rng, *addend_shape))
    graph.output(graph.op(op_type, *operands, **attributes))
    return graph.serialize(), feed | ({"w": weight} if weight_as_input else {})


def perceptron(width=128, layers=2):
    """Unseeded, so that its weights are shared with no other run of the tests."""
    rng = np.random.default_rng()
    graph = GraphBuilder()
    value = graph.input("x", [3, width])
    for _ in range(layers):
        value = graph.op("Tanh", graph.op("MatMul", value, random_weight(rng, width, width)))
    graph.output(value)
    return graph.serialize(), {"x": noise(rng, 3, width)}


@devices
@pytest.mark.parametrize("name", LONE_NODES)
def test_three_modes_give_the_same_results(log, name, device):
    model, feed = lone_node(name)

    def run(model=model, feed=feed, config=None, **options):
        session = berth_session(model, 1, options, device=device, config=config)
        assert placement(session)[0] == [[LONE_NODES[name][0]]]
        assert_matches_cpu(session, model, feed)
        text = log()
        return session.run(None, feed)[0], sum(account(text)) > 0, len(in_ort_cache(text))

    stored, *mode = run()
    assert mode == [True, 0]
    cached, *mode = run(weight_sharing="session")
    assert mode == [True, 1 if device == "cpu" else 0]
    np.testing.assert_array_equal(cached, stored)
    for unpacked, *mode in run(config=NO_PRE_PACKING), run(*lone_node(name, weight_as_input=True)):
        assert mode == [False, 0]
        np.testing.assert_allclose(unpacked, stored, rtol=1e-4, atol=1e-4)


def lone_quantised_node(name):
    """Unseeded, so that its weights are shared with no other run of the tests."""
    rng, graph = np.random.default_rng(), GraphBuilder()
    affine = np.array(0.25, "f4"), np.array(100, np.uint8)
    feed = {"x": rng.integers(0, 200, (1, 4, 6, 32), np.uint8)}
    matrix, filters = (rng.integers(90, 110, s, np.uint8) for s in [(32, 40), (8, 4, 3, 3)])
    operands, attributes, dtype = {
        "MatMulInteger": ([matrix, None, affine[1]], {}, np.int32),
        "QLinearConv": ([*affine, filters, *affine, affine[0] * 64, affine[1]], {}, np.uint8),
        "com.microsoft.MatMulNBits": (
            [matrix.reshape(40, 2, 16), noise(rng, 40, 2), None, None, noise(rng, 40)],
            {"K": 32, "N": 40, "bits": 8, "block_size": 16},
            np.float32,
        ),
    }[name]
    if dtype == np.float32:
        feed["x"] = noise(rng, 3, 32)
    operands = [x if x is None else np.asarray(x) for x in operands]
    x = graph.input("x", feed["x"].shape, feed["x"].dtype)
    graph.output(graph.op(name, x, *operands, **attributes), dtype=dtype)
    return graph.serialize(), feed


@devices
@pytest.mark.parametrize("config", [None, NO_PRE_PACKING])
@pytest.mark.parametrize("name", ["MatMulInteger", "QLinearConv", "com.microsoft.MatMulNBits"])
def test_a_lone_quantised_node_is_a_kernel_that_packs_once(log, name, config, device, tmp_path):
    model, feed = lone_quantised_node(name)
    options = {"max_isa": "portable"}
    first = berth_session(model, 1, options, device=device, config=config, profile=tmp_path / "p")
    packed, found = account(log())
    second = berth_session(model, 1, options, device=device, config=config)
    assert packed > 0
    assert account(log()) == (0, packed + found)
    for session in first, second:
        assert_matches_cpu(session, model, feed)
    # A fused region would be named after the provider.
    events = json.loads(Path(first.end_profiling()).read_text())
    assert name.split(".")[-1] in {event["args"].get("op_name") for event in events}


def test_ort_cache_gives_equal_weights_one_address(log):
    rng = np.random.default_rng(0)
    twin, other = random_weight(rng, 33, 33), random_weight(rng, 33, 33)
    graph = GraphBuilder()
    value = graph.input("x", [2, 33])
    for weight in twin, other, twin.copy():
        value = graph.op("MatMul", value, weight)
    graph.output(value)
    model = graph.serialize()
    session = berth_session(model, 1, {"weight_sharing": "session", "fusion": "off"}, False)
    assert_matches_cpu(session, model, {"x": noise(rng, 2, 33)})
    addresses = in_ort_cache(log())
    assert (len(addresses), len(set(addresses))) == (3, 2)


@pytest.mark.parametrize("fusion", ["on", "off"])
@pytest.mark.parametrize("sharing", ["user", "session"])
@pytest.mark.parametrize("attributes", [{"kernel_shape": [5, 5]}, {"group": 8}])
def test_attributes_that_claim_more_than_the_weight_holds(fusion, sharing, attributes):
    graph = GraphBuilder()
    x = graph.input("x", ["n", "c", "h", "w"])
    graph.output(graph.op("Relu", graph.op("Conv", x, np.ones((4, 2, 3, 3), "f"), **attributes)))
    with pytest.raises(Exception, match="its weights"):
        berth_session(graph.serialize(), 1, {"fusion": fusion, "weight_sharing": sharing})


@devices
@pytest.mark.parametrize("fusion", ["on", "off"])
@pytest.mark.parametrize("sharing", ["user", "process", "session"])
def test_second_session_packs_nothing_unless_sharing_is_per_session(log, sharing, fusion, device):
    model, feed = perceptron()
    options = {"weight_sharing": sharing, "fusion": fusion}
    first = berth_session(model, 1, options, device=device)
    packed, found = account(log())
    assert (packed >= 2 * 128 * 128 * 4, found) == (True, 0)
    second = berth_session(model, 1, options, device=device)
    del first
    assert_matches_cpu(second, model, feed)
    assert account(log()) == ((packed, 0) if sharing == "session" else (0, packed))


@pytest.mark.parametrize("option", [{"precision": "fast"}, {"max_isa": "portable"}])
def test_options_that_shape_the_packed_bytes_keep_sessions_apart(option):
    model, feed = perceptron()
    alone = berth_session(model, 1, option).run(None, feed)[0]
    default = berth_session(model)
    np.testing.assert_array_equal(berth_session(model, 1, option).run(None, feed)[0], alone)
    assert_matches_cpu(default, model, feed)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"weight_sharing": "all"}, "not one of: user, process, session"),
        ({"cache_limit_mb": "-1"}, "not a number of MiB"),
        ({"cache_limit_mb": "9" * 30}, "not a number of MiB"),
        ({"cache_dir": "d" * 2000}, "longer than"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(Exception, match=message):
        berth_session(perceptron()[0], 1, option)


def check_in_new_session(model, feed, device="cpu"):
    assert_matches_cpu(berth_session(model, device=device), model, feed)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def test_another_process_finds_weights_and_embedding_tables(log):
    rng = np.random.default_rng()
    table, weight = noise(rng, 5000, 256), random_weight(rng, 256, 256)
    graph = GraphBuilder()
    rows = graph.op("Gather", table, graph.input("ids", [4], np.int64))
    graph.output(graph.op("MatMul", rows, weight))
    model, feed = graph.serialize(), {"ids": np.array([0, 7, 4999, 7])}
    session = berth_session(model)
    packed, _ = account(log())
    assert packed >= table.nbytes + weight.nbytes
    in_new_process(check_in_new_session, model, feed)
    assert_matches_cpu(session, model, feed)
    assert account(log()) == (0, packed)


def private_bytes():
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def growth_from_loading(path, device, options):
    check_in_new_session(*perceptron(), device)
    before = private_bytes()
    _session = berth_session(path, 1, options, device=device)
    return private_bytes() - before


@pytest.mark.skipif("asan" in Path("/proc/self/maps").read_text(), reason="it keeps freed memory")
@devices
@pytest.mark.parametrize("fusion", ["on", "off"])
def test_originals_are_released(tmp_path, device, fusion):
    path = tmp_path / "model.onnx"
    path.write_bytes(perceptron(512, layers=48)[0])
    growth = in_new_process(growth_from_loading, path, device, {"fusion": fusion})
    assert growth < path.stat().st_size / 4


def in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("fusion", ["on", "off"])
def test_after_fork(log, fusion):
    model, feed = perceptron(256)
    on_cpu = berth_session(model, 2, {"fusion": fusion})
    on_stream = berth_session(model, 1, {"fusion": fusion}, device="cpu-stream")
    for session in on_cpu, on_stream:
        assert_matches_cpu(session, model, feed)
    log()

    def child():
        assert_matches_cpu(on_cpu, model, feed)
        with pytest.raises(Exception, match="does not survive a fork"):
            on_stream.run(None, feed)
        for device in "cpu", "cpu-stream":
            session = berth_session(model, 2, {"fusion": fusion}, device=device)
            assert_matches_cpu(session, model, feed)

    in_fork(child)
    assert_matches_cpu(on_stream, model, feed)
    packed, found = account(log())
    assert (packed, found > 0) == (0, True)


def load_for_ever(model):
    while True:
        berth_session(model)


def segments_being_written(pid):
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    # The columns are the key, which a finished segment lacks, the maker and the attachments.
    return [int(row[6]) for row in rows if row[0] != "0" and row[4] == str(pid)]


def test_a_process_killed_while_it_writes_the_store():
    model, feed = perceptron(1024, layers=1)
    writer = multiprocessing.get_context("spawn").Process(target=load_for_ever, args=[model])
    writer.start()
    try:
        for _ in range(60000):
            os.kill(writer.pid, signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])
            if segments_being_written(writer.pid) == [1]:
                break
            os.kill(writer.pid, signal.SIGCONT)
            time.sleep(0.001)
        else:
            pytest.fail("the writer was never caught writing")
    finally:
        writer.kill()
        writer.join()
    check_in_new_session(*perceptron())
    assert segments_being_written(writer.pid) == []
    check_in_new_session(model, feed)


def test_cache_dir_outlasts_its_sessions(log, tmp_path):
    model, feed = perceptron()
    options = {"cache_dir": str(tmp_path / "a cache, né")}
    berth_session(model, 1, options)
    packed, _ = account(log())
    assert packed > 0
    assert_matches_cpu(berth_session(model, 1, options), model, feed)
    assert account(log()) == (0, packed)


def test_a_cache_that_is_too_small_warns_once(log, tmp_path):
    model, feed = perceptron()
    options = {"cache_dir": str(tmp_path), "cache_limit_mb": "0", "fusion": "off"}
    assert_matches_cpu(berth_session(model, 1, options), model, feed)
    assert len(re.findall(r"\[W:.*cache_dir.*need more than its 0 MiB", log())) == 1
