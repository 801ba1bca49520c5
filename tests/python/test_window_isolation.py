"""A convolution's output depends only on its own window, whichever method computes it."""

import numpy as np
import pytest

from checks import assert_matches_cpu, noise, whole_session
from devkit.builder import GraphBuilder, random_weight
from devkit.gpu_layers import layers_of
from devkit.sessions import cpu_session

# The input's shape, the filter's shape and the attributes. Together they take every kind of tile.
LAYERS = {
    "small-image": ((2, 256, 7, 7), (128, 256, 3, 3), {}),
    "many-channels": ((1, 64, 30, 27), (136, 64, 3, 3), {}),
    "large-image": ((1, 24, 75, 70), (20, 24, 3, 3), {}),
    "bands": ((1, 32, 200, 120), (32, 32, 3, 3), {}),
    "five-taps": ((1, 32, 40, 41), (32, 32, 5, 5), {}),
    "dilated": ((1, 32, 48, 50), (32, 32, 3, 3), {"dilations": [2, 2]}),
    "groups": ((1, 64, 40, 40), (64, 32, 3, 3), {"group": 2}),
    "signal": ((2, 64, 700), (64, 64, 3), {}),
    "signal-seven-taps": ((1, 64, 700), (64, 64, 7), {"dilations": [3]}),
}
# Of the largest magnitude in a window, for weights that keep the mean square.
ROUNDING = {"exact": 2e-4, "fast": 5e-2}
layers = pytest.mark.parametrize("layer", LAYERS)


def convolution(layer, weights=None, constant=True, then="Neg"):
    shape, filter_shape, attributes = LAYERS[layer]
    if weights is None:
        weights = random_weight(np.random.default_rng(1), *filter_shape)
    reach = filter_shape[-1] // 2 * attributes.get("dilations", [1])[0]
    graph = GraphBuilder()
    x, w = graph.input("x", shape), weights if constant else graph.input("w", filter_shape)
    y = graph.op("Conv", x, w, pads=[reach] * (2 * len(shape) - 4), **attributes)
    graph.output(graph.op(then, y))
    return graph.serialize()


def window_peaks(layer, x):
    """The largest magnitude that each output pixel sees."""
    _, filter_shape, attributes = LAYERS[layer]
    peaks, step = abs(x).max(axis=1, keepdims=True), attributes.get("dilations", [1])[0]
    for axis, taps in enumerate(filter_shape[2:], 2):
        padding = [(taps // 2 * step,) * 2 if a == axis else (0, 0) for a in range(x.ndim)]
        padded, places = np.pad(peaks, padding), np.arange(x.shape[axis])
        peaks = np.max([padded.take(places + tap * step, axis) for tap in range(taps)], axis=0)
    return peaks


def some_pixels(rng, shape, share):
    return np.broadcast_to(rng.random((shape[0], 1, *shape[2:])) < share, shape)


def assert_isolated(layer, session, reference, x, precision="exact"):
    (ours,), (expected,) = session.run(None, {"x": x}), reference.run(None, {"x": x})
    peaks = np.broadcast_to(window_peaks(layer, x), ours.shape)
    # Sums of the very largest floats overflow or not by their order.
    sound = peaks < 1e37
    assert (abs(ours[sound] - expected[sound]) <= ROUNDING[precision] * peaks[sound]).all()
    assert not np.isfinite(ours[~np.isfinite(peaks) & ~np.isfinite(expected)]).any()


@layers
def test_these_layers_do_use_winograd(layer, rng):
    ran = layers_of(convolution(layer), {"x": noise(rng, *LAYERS[layer][0])})
    assert any("winograd" in step.kernel for step in ran)


@layers
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_a_mark_for_no_data_stays_in_its_window(layer, precision, rng):
    model, shape = convolution(layer), LAYERS[layer][0]
    session, reference = whole_session(model, 2, precision=precision), cpu_session(model)
    for mark in np.nan, -np.inf, -3.4e38, 9.97e36, 1e20, 65535, -9999, 100, 30:
        x = noise(rng, *shape)
        x[some_pixels(rng, shape, 0.02)] = mark
        assert_isolated(layer, session, reference, x, precision)


@layers
@pytest.mark.parametrize("max_isa", ["portable", "avx2", "avx512"])
def test_pixels_of_any_sizes_side_by_side(layer, max_isa, rng):
    model, shape = convolution(layer), LAYERS[layer][0]
    sizes = 10 ** rng.uniform(-30, 33, (shape[0], 1, *shape[2:]))
    x = (noise(rng, *shape) * sizes * some_pixels(rng, shape, 0.2)).astype(np.float32)
    assert_isolated(layer, whole_session(model, 2, max_isa=max_isa), cpu_session(model), x)


@layers
def test_one_infinity_keeps_its_sign(layer, rng):
    model, x = convolution(layer, then="Relu"), noise(rng, *LAYERS[layer][0])
    x[(0, 3, *[4] * (x.ndim - 2))] = -np.inf
    (ours,), (expected,) = (
        s.run(None, {"x": x}) for s in (whole_session(model), cpu_session(model))
    )
    np.testing.assert_allclose(ours, expected, atol=2e-4)


@layers
@pytest.mark.parametrize("sign", [1, -1])
def test_an_average_of_infinities_is_infinite(layer, sign, rng):
    """As where a depth map that has sky in it is smoothed."""
    shape, filter_shape, _ = LAYERS[layer]
    model, x = convolution(layer, sign * abs(random_weight(rng, *filter_shape))), noise(rng, *shape)
    x[..., :4] = np.inf
    (ours,), (expected,) = (
        s.run(None, {"x": x}) for s in (whole_session(model), cpu_session(model))
    )
    np.testing.assert_allclose(ours, expected, atol=2e-4)


@layers
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("source", ["constant", "input", "one output"])
def test_whole_numbers_are_counted_exactly(layer, source, precision, rng):
    shape, filter_shape, _ = LAYERS[layer]
    weights = rng.integers(-2, 4, filter_shape).astype(np.float32)
    if source == "one output":
        weights[:-1] *= noise(rng, *filter_shape)[:-1]
    feed = {"x": rng.integers(0, 256, shape).astype(np.float32)}
    feed |= {"w": weights} if source == "input" else {}
    model = convolution(layer, weights, source != "input")
    (ours,) = whole_session(model, precision=precision).run(None, feed)
    np.testing.assert_array_equal(ours[:, -1], cpu_session(model).run(None, feed)[0][:, -1])


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_partial_convolutions_with_a_residual(precision, rng):
    """An inpainting layer: a mean over the mask is tested against zero, and then divides."""
    graph, shape, zero = GraphBuilder(), (1, 64, 64, 64), np.array(0, np.float32)
    x, mask = graph.input("x", shape), graph.input("mask", shape)
    share = graph.op("Conv", mask, np.full((64, 64, 3, 3), 1 / 576, np.float32), pads=[1] * 4)
    x = graph.op("Mul", x, mask)
    y = graph.op("Conv", x, random_weight(rng, 64, 64, 3, 3), noise(rng, 64), pads=[1] * 4)
    y = graph.op("Div", graph.op("Elu", graph.op("Add", y, x)), share)
    graph.output(graph.op("Where", graph.op("Equal", share, zero), zero, y))
    feed = {"x": noise(rng, *shape), "mask": some_pixels(rng, shape, 0.1).astype(np.float32)}
    model = graph.serialize()
    assert_matches_cpu(whole_session(model, precision=precision), model, feed, precision=precision)
