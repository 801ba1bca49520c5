"""The tiled products of `fast`, and the tensors in float16 that they read."""

import os
import subprocess
import sys

import numpy as np
import pytest

from checks import noise, whole_session
from devkit import ROOT
from devkit.builder import GraphBuilder, random_weight
from devkit.gpu_layers import layers_of
from devkit.sessions import DEVICE, cpu_session, relative_error

pytestmark = pytest.mark.skipif(DEVICE != "cuda:0", reason="needs tensor cores")
on_standins = pytest.mark.skipif(
    "standin" not in os.environ.get("LD_LIBRARY_PATH", ""), reason="needs the stand-ins"
)

ROUNDING = 1e-3
MAGNITUDES = np.array([1, 3e4, 1e5, 1e17, 1e-4, 1e-7, 1e-17, 0], np.float32)


def check(graph, feed, magnitudes=1):
    """Each item of the batch on its own, launch by launch and then as a graph. Returns the kernels."""
    model, options = graph.serialize(), {"precision": "fast", "tuning": "off"}
    feed = {name: (x.T * np.float32(magnitudes)).T.copy() for name, x in feed.items()}
    session = whole_session(model, **options)
    first, second = (session.run(None, feed) for _ in range(2))
    for ours, again, reference in zip(
        first, second, cpu_session(model).run(None, feed), strict=True
    ):
        np.testing.assert_array_equal(ours, again)
        assert max(map(relative_error, ours, reference)) <= ROUNDING
    return [layer.kernel for layer in layers_of(model, feed, **options)]


def reads_halves(kernels):
    return any("from halves" in kernel for kernel in kernels)


def convolution(shape, columns, taps=(3, 3), addend=False, **window):
    """Its image is made by another layer, and so can be in halves."""
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x = graph.op("Neg", graph.input("x", shape))
    weight = random_weight(rng, columns, shape[1] // window.get("group", 1), *taps)
    x = graph.op("MaxPool", x, kernel_shape=[1, 1])
    y = graph.op("Conv", x, weight, **window)
    graph.output(graph.op("Add", y, x) if addend else y)
    return graph, {"x": noise(rng, *shape)}


SAME = {"pads": [1, 1, 1, 1]}
LAYERS = [
    ((2, 72, 5, 7), 37, SAME),
    ((2, 256, 4, 4), 256, {**SAME, "addend": True}),
    (
        (2, 48, 13, 9),
        70,
        {"pads": [2, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2], "group": 2},
    ),
    ((2, 128, 12, 10), 250, {"taps": (1, 1)}),
    ((2, 32, 16, 30), 32, {**SAME, "addend": True}),
    ((2, 16, 31, 17), 60, {"taps": (2, 3), "pads": [0, 1, 2, 1], "dilations": [2, 1]}),
    ((2, 64, 15, 31), 9, SAME),
]


def check_layers():
    """The second image is beyond the range of halves, so some tiles are made twice."""
    kernels = [
        kernel
        for shape, columns, window in LAYERS
        for kernel in check(*convolution(shape, columns, **window), magnitudes=[1, 1e6])
    ]
    print(*kernels, sep="\n")
    return kernels


def test_convolutions():
    assert reads_halves(check_layers())


def output_of(code, **environment):
    command = [sys.executable, "-c", f"from test_gpu_tiled import *; {code}"]
    environment |= {"PYTHONPATH": f"{ROOT}:{ROOT}/tests/python"}
    return subprocess.check_output(
        command, env=os.environ | environment, stderr=subprocess.STDOUT, text=True
    )


@on_standins
@pytest.mark.parametrize("architecture", ["90", "120"])
def test_large_tiles_and_patches_where_the_layers_fill_the_gpu(architecture):
    log = output_of("check_layers()", STANDIN_ARCHITECTURE=architecture, STANDIN_FEW_PROCESSORS="1")
    assert "slower kernels" not in log
    assert "product_patch" in log
    assert "product_128x" in log


@on_standins
@pytest.mark.parametrize(
    ("broken", "warning"),
    [
        ("berth_product_64x32_deep", "berth_product_64x32_deep: off by"),
        ("module", "the tiled kernels: "),
    ],
)
def test_what_is_wrong_or_does_not_load_is_dropped_with_one_warning(broken, warning):
    code = "print(check(*convolution((1, 72, 5, 7), 37)))"
    log = output_of(code, STANDIN_BROKEN=broken, BERTH_ORT_LOG_LEVEL="2")
    assert log.count(f"slower kernels stand in for {warning}") == 1
    assert "product_64x32_deep " not in log
    assert ("from halves" in log) == (broken != "module")


def product(x, graph, rng):
    return graph.op("MatMul", x, random_weight(rng, 40, 1024).T)


@pytest.mark.parametrize("writer", ["Neg", "MatMul", "ReduceMax", "Gather", "Concat"])
def test_each_item_keeps_its_digits_between_layers_at_any_magnitude(writer):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x = graph.input("x", [8, 2, 1024])
    x = {
        "Neg": lambda: graph.op("Neg", x),
        "MatMul": lambda: graph.op("MatMul", x, random_weight(rng, 1024, 1024).T),
        "ReduceMax": lambda: graph.op("ReduceMax", x, axes=[1]),
        "Gather": lambda: graph.op("Gather", x, np.array([1, 0, 1]), axis=1),
        "Concat": lambda: graph.op("Concat", x, x, axis=1),
    }[writer]()
    graph.output(product(x, graph, rng))
    assert reads_halves(check(graph, {"x": noise(rng, 8, 2, 1024)}, MAGNITUDES))


def test_an_addend_in_halves_keeps_its_digits_at_any_magnitude():
    layer = convolution((8, 64, 4, 4), 64, addend=True, **SAME)
    assert reads_halves(check(*layer, MAGNITUDES))


def test_other_readers_of_a_tensor_in_halves_get_all_its_bits():
    rng, graph = np.random.default_rng(0), GraphBuilder()
    feed = {"x": noise(rng, 70, 1024)}
    x = graph.op("Neg", graph.input("x", [70, 1024]))
    graph.output(product(x, graph, rng))
    graph.output(graph.op("Abs", x))
    assert reads_halves(check(graph, feed))
    ours = whole_session(graph.serialize(), precision="fast").run(None, feed)[1]
    np.testing.assert_array_equal(ours, np.abs(feed["x"]))


def test_what_is_not_finite_stays_in_its_row():
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x = noise(rng, 70, 1024)
    x[:3, 5] = np.inf, np.nan, np.finfo(np.float32).max
    graph.output(product(graph.op("Neg", graph.input("x", x.shape)), graph, rng))
    model = graph.serialize()
    (ours,) = whole_session(model, precision="fast", tuning="off").run(None, {"x": x})
    (reference,) = cpu_session(model).run(None, {"x": x})
    np.testing.assert_array_equal(ours[:2], reference[:2])
    assert max(map(relative_error, ours[2:], reference[2:])) <= ROUNDING


def test_a_right_hand_matrix_that_is_packed_in_the_run_is_not_fetched_early():
    rng, graph = np.random.default_rng(0), GraphBuilder()
    feed = {"a": noise(rng, 2, 70, 512), "b": noise(rng, 2, 512, 40)}
    a, b = (graph.input(name, x.shape) for name, x in feed.items())
    graph.output(graph.op("MatMul", graph.op("Neg", a), b))
    assert reads_halves(check(graph, feed))


def test_exact_has_no_tiled_kernel():
    graph, feed = convolution((2, 72, 5, 7), 37)
    kernels = [layer.kernel.split()[0] for layer in layers_of(graph.serialize(), feed)]
    assert [kernel for kernel in kernels if kernel.startswith("product")] == ["product"]
