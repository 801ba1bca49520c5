"""The com.microsoft operators that pre-optimised files hold."""

import numpy as np
import pytest

from checks import assert_matches_cpu, noise, whole_session
from devkit.builder import GraphBuilder, random_weight
from devkit.sessions import berth_session, placement

BATCH, LENGTH, WIDTH, HEADS = 2, 19, 48, 4
LENGTHS = np.array([LENGTH, 7], np.int32)
KEY_MASK = (np.arange(LENGTH) < LENGTHS[:, None]).astype(np.int32)


class Case:
    def __init__(self):
        self.rng, self.graph, self.feed = np.random.default_rng(0), GraphBuilder(), {}

    def given(self, value):
        name = f"input_{len(self.feed)}"
        self.feed[name] = value
        return self.graph.input(name, value.shape, value.dtype)

    def input(self, *shape):
        return self.given(noise(self.rng, *shape or (BATCH, LENGTH, WIDTH)))

    def weight(self, *shape):
        return random_weight(self.rng, *shape)

    def check(self, operator, *operands, outputs=(np.float32,), **attributes):
        """`outputs` holds the type of each, or None for one that is left out."""
        operator = f"com.microsoft.{operator}"
        names = self.graph.multi_op(operator, len(outputs), *operands, **attributes)
        for index, (name, dtype) in enumerate(zip(names, outputs, strict=True)):
            if dtype is None:
                self.graph.nodes[-1].output[index] = ""
            else:
                self.graph.output(name, dtype=dtype)
        model = self.graph.serialize()
        assert_matches_cpu(whole_session(model, 2), model, self.feed)


@pytest.fixture
def case():
    return Case()


@pytest.mark.parametrize(
    ("operator", "has_bias"),
    [
        ("Gelu", False),
        ("QuickGelu", False),
        ("BiasGelu", True),
        ("FastGelu", False),
        ("FastGelu", True),
    ],
)
def test_gelu(case, operator, has_bias):
    case.check(operator, case.input(), *[case.weight(WIDTH)] * has_bias)


@pytest.mark.parametrize(
    "mask",
    [None, LENGTHS, KEY_MASK, np.tril(np.ones((BATCH, LENGTH, LENGTH), np.int32))],
    ids=["none", "lengths", "keys", "pairs"],
)
def test_attention(case, mask):
    weights = case.weight(3 * WIDTH, WIDTH).T, case.weight(3 * WIDTH)
    masks = [] if mask is None else [case.given(mask)]
    case.check("Attention", case.input(), *weights, *masks, num_heads=HEADS)


def test_attention_with_wider_values_a_scale_and_a_bias_on_the_scores(case):
    sizes = [32, 32, 64]
    weights = case.weight(sum(sizes), WIDTH).T, case.weight(sum(sizes))
    operands = case.input(), *weights, None, None, case.input(1, HEADS, LENGTH, LENGTH)
    case.check("Attention", *operands, num_heads=HEADS, qkv_hidden_sizes=sizes, scale=0.2)


@pytest.mark.parametrize("outputs", [[np.float32], [np.float32, None, None, np.float32]], ids=len)
@pytest.mark.parametrize(
    ("operator", "vectors"),
    [("SkipLayerNormalization", count) for count in (1, 2, 3)]
    + [("SkipSimplifiedLayerNormalization", count) for count in (1, 2)],
)
def test_skip_layer_normalization(case, operator, vectors, outputs):
    weights = [case.weight(WIDTH) for _ in range(vectors)]
    case.check(operator, case.input(), case.input(), *weights, outputs=outputs, epsilon=1e-5)


def test_embed_layer_normalization(case):
    ids = [case.given(case.rng.integers(0, n, (BATCH, LENGTH), np.int32)) for n in (100, 2)]
    tables = [case.weight(rows, WIDTH) for rows in (100, 32, 2)]
    operands = *ids, *tables, case.weight(WIDTH), case.weight(WIDTH), case.given(KEY_MASK)
    case.check("EmbedLayerNormalization", *operands, outputs=[np.float32, np.int32])


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "HardSigmoid", "activation_params": [0.25, 0.4]},
    ],
    ids=lambda attributes: attributes["activation"],
)
def test_fused_conv(case, activation, has_residual):
    operands = [case.input(2, 16, 13, 11), case.weight(24, 16, 3, 3), case.weight(24)]
    if has_residual:
        operands.append(case.input(2, 24, 13, 11))
    case.check("FusedConv", *operands, pads=[1] * 4, **activation)


def test_fused_gemm(case):
    operands = case.input(LENGTH, WIDTH), case.weight(21, WIDTH), case.weight(21)
    case.check("FusedGemm", *operands, transB=1, activation="LeakyRelu", activation_alpha=0.1)


@pytest.mark.parametrize("transposed", ["transA", "transB"])
def test_fused_matmul(case, transposed):
    case.check("FusedMatMul", case.input(), case.input(), alpha=0.5, **{transposed: 1})


def test_attention_whose_mask_is_made_in_another_region(case):
    graph, case.feed["keys"] = case.graph, KEY_MASK
    keys = graph.input("keys", ["batch", "length"], np.int32)
    lengths = graph.op("ReduceSum", keys, np.array([1]), keepdims=0)
    case.feed["x"] = noise(case.rng, BATCH, LENGTH, WIDTH)
    x = graph.op("Atan", graph.op("Relu", graph.input("x", ["batch", "length", WIDTH])))
    weights = case.weight(3 * WIDTH, WIDTH).T, case.weight(3 * WIDTH)
    graph.output(graph.op("com.microsoft.Attention", x, *weights, lengths, num_heads=HEADS))
    session = berth_session(graph.serialize())
    assert ["Attention"] in placement(session)[0]
    assert_matches_cpu(session, graph.serialize(), case.feed)
