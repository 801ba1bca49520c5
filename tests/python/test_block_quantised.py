"""Weights that are quantised in blocks: MatMulNBits and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import pytest

from checks import noise, whole_session
from devkit.builder import GraphBuilder
from devkit.gpu_layers import layers_of
from devkit.sessions import DEVICE, berth_session, cpu_session, placement, relative_error
from devkit.variants import in_blocks
from random_graphs import SequenceGraph

ON_CPU = DEVICE.startswith("cpu")


def packed(fields, bits):
    """Along the last axis, the first of each pair in the low bits."""
    if bits == 8:
        return np.uint8(fields)
    fields = np.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, fields.shape[-1] % 2)])
    return np.uint8(fields[..., ::2] | fields[..., 1::2] << 4)


class Layer:
    def __init__(self, rng, depth, columns, block=32, bits=4, symmetric=False):
        shape = columns, -(-depth // block)
        self.codes = rng.integers(0, 1 << bits, (*shape, block))
        self.zeros = np.full(shape, 1 << bits - 1) if symmetric else self.codes[..., -1].copy()
        self.scales, self.bias = noise(rng, *shape), noise(rng, columns)
        self.bits, self.symmetric = bits, symmetric
        self.attributes = {"K": depth, "N": columns, "block_size": block, "bits": bits}

    def add_to(self, graph, x, **attributes):
        zeros = None if self.symmetric else packed(self.zeros, self.bits)
        operands = x, packed(self.codes, self.bits), self.scales, zeros, None, self.bias
        return graph.op("com.microsoft.MatMulNBits", *operands, **self.attributes | attributes)

    def model(self, shape, **attributes):
        graph = GraphBuilder()
        graph.output(self.add_to(graph, graph.input("x", shape), **attributes))
        return graph.serialize()

    def __call__(self, x):
        weights = (self.codes - self.zeros[..., None]) * np.float64(self.scales[..., None])
        return x @ weights.reshape(len(weights), -1)[:, : x.shape[-1]].T + self.bias


@pytest.mark.parametrize("seed", range(48 if ON_CPU else 6))
def test_products_match_float64(seed):
    rng = np.random.default_rng(seed)
    depth, columns = rng.choice([7, 48, 200, 300, 1100, 2100]), rng.choice([1, 3, 40, 150])
    block, bits = rng.choice([16, 32, 64, 128, 512]), (4, 8)[seed % 2]
    layer = Layer(rng, int(depth), int(columns), int(block), bits, symmetric=seed % 3 == 0)
    for level, tolerance in (0, 1e-5), (4, 2e-2):
        session = whole_session(layer.model([2, "rows", int(depth)], accuracy_level=level), 2)
        for rows in 0, 3, 41:
            x = noise(rng, 2, rows, depth)
            assert relative_error(session.run(None, {"x": x})[0], layer(x)) < tolerance


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("level", [0, 1, 2, 3])
@pytest.mark.parametrize("precision", ["exact", "fast"][: 1 + ON_CPU])
def test_a_large_channel_costs_no_accuracy_unless_8_bits_are_allowed(precision, level, rows, rng):
    layer, x = Layer(rng, 256, 48), noise(rng, rows, 256)
    # Half the columns ignore it.
    layer.codes[::2, 1, 5] = layer.zeros[::2, 1]
    x[:, 37] *= 1e6
    session = whole_session(layer.model(x.shape, accuracy_level=level), precision=precision)
    (y,) = session.run(None, {"x": x})
    for half in 0, 1:
        assert relative_error(y[:, half::2], layer(x)[:, half::2]) < 1e-5


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_spoils_only_itself(value, level, rng):
    layer, x = Layer(rng, 96, 20), noise(rng, 6, 96)
    x[2, 50], x[3] = value, 0
    (y,) = whole_session(layer.model(x.shape, accuracy_level=level)).run(None, {"x": x})
    assert np.isfinite(y).sum(axis=1).tolist() == [20, 20, 0, 20, 20, 20]
    np.testing.assert_array_equal(y[3], layer.bias)


@pytest.mark.skipif(not ON_CPU, reason="a GPU multiplies floats")
def test_level_4_multiplies_in_8_bits(rng):
    layer, feed = Layer(rng, 64, 64), {"x": noise(rng, 5, 64)}
    for level in 0, 4:
        (step,) = layers_of(layer.model([5, 64], accuracy_level=level), feed)
        assert "4-bit" in step.kernel
        assert ("int8" in step.kernel) == (level == 4)


@pytest.mark.parametrize("claim", [{"N": 21}, {"K": 97}, {"block_size": 64}, {"bits": 8}])
@pytest.mark.parametrize("fusion", ["on", "off"])
def test_attributes_that_claim_more_than_the_weights_hold_fail_at_load(fusion, claim, rng):
    layer = Layer(rng, 96, 20)
    layer.bias = None  # ORT would compare it with N itself
    model = layer.model(["rows", "depth"], **claim)
    with pytest.raises(Exception, match="its attributes claim"):
        berth_session(model, ep_options={"fusion": fusion})


@pytest.mark.parametrize("changed", ["scales", "zeros"])
def test_layers_that_share_their_codes_keep_their_own_scales(changed, rng):
    layer, x = Layer(rng, 64, 32), noise(rng, 2, 64)
    first = whole_session(layer.model(x.shape))
    setattr(layer, changed, getattr(layer, changed)[::-1].copy())
    (y,) = whole_session(layer.model(x.shape)).run(None, {"x": x})
    assert relative_error(y, layer(x)) < 1e-5 < relative_error(y, first.run(None, {"x": x})[0])


def test_a_float16_product(rng):
    layer, graph = Layer(rng, 80, 24), GraphBuilder()
    layer.scales, layer.bias = np.float16(layer.scales), np.float16(layer.bias)
    x = np.float16(noise(rng, 3, 80))
    graph.output(layer.add_to(graph, graph.input("x", x.shape, np.float16)), dtype=np.float16)
    (y,) = whole_session(graph.serialize()).run(None, {"x": x})
    assert relative_error(y, layer(np.float64(x))) < 1e-3


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("width", [32, 48, 70])
@pytest.mark.parametrize(
    ("dtype", "bits", "axes"),
    [
        (np.uint8, 4, (0, 1)),
        (np.uint8, 8, (0, -1)),
        (ml_dtypes.uint4, 4, (0, 1)),
        (ml_dtypes.int4, 4, (1, 0)),
    ],
)
def test_gathered_rows(dtype, bits, axes, width, zero_points, rng):
    least = -8 if dtype == ml_dtypes.int4 else 0
    codes, zeros = (rng.integers(0, 1 << bits, (9, n)) + least for n in (width, -(-width // 16)))
    scales, indices = noise(rng, *zeros.shape), rng.integers(-9, 9, (2, 3))
    if not zero_points:
        zeros[:] = 1 << bits - 1 if dtype == np.uint8 else 0
    table = (codes - zeros.repeat(16, 1)[:, :width]) * scales.repeat(16, 1)[:, :width]

    def stored(x):
        return packed(x, bits) if dtype == np.uint8 else np.moveaxis(x, 0, axes[0]).astype(dtype)

    graph = GraphBuilder(opset=21)
    operands = [stored(codes), graph.input("i", indices.shape, np.int64)]
    operands += [np.moveaxis(scales, 0, axes[0])] + [stored(zeros)] * zero_points
    attributes = {"bits": bits, "block_size": 16, "gather_axis": axes[0], "quantize_axis": axes[1]}
    graph.output(graph.op("com.microsoft.GatherBlockQuantized", *operands, **attributes))
    (y,) = whole_session(graph.serialize()).run(None, {"i": indices})
    expected = np.moveaxis(table, 0, axes[0]).take(indices, axes[0])
    np.testing.assert_array_equal(y, np.float32(expected))


@pytest.mark.parametrize("seed", range(12 if ON_CPU else 3))
def test_random_graphs_from_orts_tool(seed):
    case = SequenceGraph(seed)
    model = in_blocks(case.model, block_size=16 << seed % 3, is_symmetric=seed % 2 == 0)
    device = "cpu-stream" if DEVICE == "cpu" else DEVICE
    session = berth_session(model, 1, {"fusion": "off" if seed % 4 == 3 else "on"}, True, device)
    assert "MatMulNBits" not in placement(session)[1]
    feed = case.feeds[0]
    for y, expected in zip(
        session.run(None, feed), cpu_session(model).run(None, feed), strict=True
    ):
        assert relative_error(y, expected) < 1e-4
