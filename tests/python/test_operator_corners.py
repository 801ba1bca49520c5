"""Ties, large integers, and the forms that later opsets added."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from checks import assert_matches_cpu, assert_same, noise, whole_session
from devkit.builder import GraphBuilder

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
MAPPINGS = {
    "asymmetric": lambda i, scale, n, m: i / scale,
    "half_pixel": lambda i, scale, n, m: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, scale, n, m: (i + HALF) / scale - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda i, scale, n, m: (
        n * HALF * (1 - m / (scale * n)) + (i + HALF) / scale - HALF
    ),
    "align_corners": lambda i, scale, n, m: Fraction(i * (n - 1), max(m - 1, 1)),
}


def ints(*values):
    return np.array(values, np.int64)


def one_node(op_type, *arrays, opset=21, dtype=np.float32, **attributes):
    """A model whose inputs have free sizes, and the feed of these arrays."""
    graph = GraphBuilder(opset)
    feed = {f"x{i}": x for i, x in enumerate(arrays) if x is not None}
    for name, x in feed.items():
        graph.input(name, [f"{name}_{axis}" for axis in range(x.ndim)], x.dtype)
    operands = [None if x is None else f"x{i}" for i, x in enumerate(arrays)]
    graph.output(graph.op(op_type, *operands, **attributes), dtype=dtype)
    return graph.serialize(), feed


def run_node(op_type, *arrays, **options):
    model, feed = one_node(op_type, *arrays, **options)
    return whole_session(model).run(None, feed)[0]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("by", ["sizes", "scales"])
def test_nearest_ties_follow_exact_arithmetic(mapping, rounding, by):
    modes = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    graph, sized = GraphBuilder(21), by == "sizes"
    factors = [None] * sized + [graph.input("factor", [1], np.int64 if sized else np.float32)]
    graph.output(graph.op("Resize", graph.input("x", ["n"]), None, *factors, **modes))
    session = whole_session(graph.serialize())
    if sized:
        pairs = [*itertools.product([1, 2, 14, 20, 26, 44], [1, 6, 7, 33, 46, 64]), (1080, 333)]
        cases = [(n, Fraction(m, n)) for n, m in pairs]
    else:
        cases = itertools.product([20, 47], map(Fraction, [0.25, 0.375, 0.75, 1.5, 2.5, 3, 7]))
    for n, scale in cases:
        factor = ints(int(n * scale)) if sized else np.array([scale], np.float32)
        (y,) = session.run(None, {"x": np.arange(n, dtype=np.float32), "factor": factor})
        places = [MAPPINGS[mapping](i, scale, n, len(y)) for i in range(int(n * scale))]
        assert y.tolist() == [min(max(ROUNDINGS[rounding](x), 0), n - 1) for x in places], (
            n,
            scale,
        )


@pytest.mark.parametrize("scale", [0.3, 0.6, 2 / 3, 1.1, 1.2])
def test_nearest_by_a_rounded_scale_is_as_in_ort(scale):
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    operands = np.arange(79, dtype=np.float32), None, np.array([scale], np.float32)
    model, feed = one_node("Resize", *operands, **modes)
    assert_matches_cpu(whole_session(model), model, feed)


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int64, (1700000000123456789, 1700000000123456794, 1)),
        (np.int64, (1700000000123456794, 1700000000123456789, -2)),
        (np.int64, (0, 2**62 + 1, 2**61)),
        (np.int64, (-(2**63), 2**63 - 1, 2**62)),
        (np.int64, (2**63 - 1, -(2**63), -(2**63))),
        (np.int64, (2**60, 2**60 + 1, -1)),
        (np.int32, (-(2**31), 2**31 - 1, 2**30)),
    ],
)
def test_range_of_large_integers(dtype, bounds):
    y = run_node("Range", *(np.array(x, dtype) for x in bounds), dtype=dtype)
    assert y.tolist() == list(range(*bounds))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("op_type", "exact"),
    [("ReduceSum", sum), ("ReduceProd", math.prod), ("ReduceMax", max), ("ReduceMin", min)],
)
def test_integer_reductions_are_exact_and_saturate(op_type, exact, axis, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    starts = [[most, 1], [most, most, -most], [least, -1], [least, least, 3], [most // 4 + 2, 3]]
    starts += [
        [most] * 40 + [0],
        [most] * 300,
        [2] * 64,
        [-2] * 31,
        [-2] * 63,
        [most - 1, most - 2],
    ]
    filler = {sum: 0, math.prod: 1, max: least, min: most}[exact]
    rows = [start + [filler] * (300 - len(start)) for start in starts]
    x = np.array(rows, dtype)
    y = run_node(op_type, x if axis else x.T.copy(), ints(axis), dtype=dtype, keepdims=0)
    assert y.tolist() == [min(max(exact(row), least), most) for row in rows]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_large_odd_exponent_keeps_the_sign(dtype):
    x = np.array([[-1], [1], [-2], [-0.5], [0]], np.float32)
    exponents = np.array([0, 3, -3, 2**24 + 1, 2**24 + 2, -(2**30) - 1], dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float64) ** exponents).astype(np.float32)
    np.testing.assert_allclose(run_node("Pow", x, exponents), expected, 1e-6)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
@pytest.mark.parametrize("pads", [[(1, 2), (4000, 3001)], [(301, 0), (2, 1)], [(200, 1), (0, 400)]])
def test_padding_that_repeats_an_axis_many_times(rng, mode, pads):
    x = noise(rng, 2, 3)
    y = run_node("Pad", x, np.array(pads, np.int64).T.ravel(), mode=mode)
    np.testing.assert_array_equal(y, np.pad(x, pads, mode))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize("shape", [(5, 4), (2, 1, 5, 6), (2, 4, 5, 1), (5, 7)])
def test_a_short_attention_mask_hides_the_last_keys(rng, shape, boolean, causal):
    mask = noise(rng, *shape)
    heads = noise(rng, 2, 4, 5, 8), noise(rng, 2, 2, 7, 8), noise(rng, 2, 2, 7, 12)
    mask = mask > -1 if boolean else mask
    model, feed = one_node("Attention", *heads, mask, opset=24, is_causal=causal)
    expected = ReferenceEvaluator(onnx.load_from_string(model)).run(None, feed)
    assert_same(whole_session(model).run(None, feed), expected)


@pytest.mark.parametrize(
    "mask", [[5, 2], [5, 4, 0, 2], [5, 3, 0, 5, 8, 0, 5, 8], [[0], [1]], [[0]]], ids=str
)
def test_each_form_of_a_key_mask(rng, mask):
    operands = (
        noise(rng, 2, 5, 16),
        noise(rng, 16, 48) / 4,
        noise(rng, 48),
        np.array(mask, np.int32),
    )
    model, feed = one_node("com.microsoft.Attention", *operands, num_heads=2)
    assert_matches_cpu(whole_session(model), model, feed)
