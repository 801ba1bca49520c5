"""A Llama-style decoder with random weights, which attends to a cache of earlier tokens."""

import numpy as np

from devkit import Array
from devkit.builder import GraphBuilder, random_weight

LAYERS, WIDTH, INNER, HEADS, KEY_HEADS, VOCABULARY, PAST = 8, 1024, 2816, 16, 4, 16000, 128
HEAD = WIDTH // HEADS
CACHE_SHAPE = (1, KEY_HEADS, 1, PAST, HEAD)


def decoder(tokens: int) -> bytes:
    rng, graph = np.random.default_rng(0), GraphBuilder(opset=21)
    op = graph.op
    angles = np.outer(np.arange(PAST, PAST + tokens), 1e4 ** -np.linspace(0, 1, HEAD // 2))
    cosines = np.hstack([np.cos(angles)] * 2).astype(np.float32)
    sines = np.hstack([-np.sin(angles), np.sin(angles)]).astype(np.float32)
    mask = np.triu(np.full((tokens, PAST + tokens), -np.inf, np.float32), PAST + 1)

    def linear(x: str, inputs: int, outputs: int) -> str:
        return op("MatMul", x, np.ascontiguousarray(random_weight(rng, outputs, inputs).T))

    def norm(x: str) -> str:
        return op("SimplifiedLayerNormalization", x, np.ones(WIDTH, np.float32))

    def heads(x: str, count: int) -> str:
        x = op("Reshape", linear(x, WIDTH, count * HEAD), ints(1, tokens, KEY_HEADS, -1, HEAD))
        return op("Transpose", x, perm=[0, 2, 3, 1, 4])

    def rotate(x: str) -> str:
        low, high = graph.multi_op("Split", 2, x, axis=-1, num_outputs=2)
        swapped = op("Concat", high, low, axis=-1)
        return op("Add", op("Mul", x, cosines), op("Mul", swapped, sines))

    def cached(name: str, x: str) -> str:
        return op("Concat", graph.input(name, CACHE_SHAPE), x, axis=3)

    def ints(*values: int) -> Array:
        return np.array(values, np.int64)

    table = rng.standard_normal((VOCABULARY, WIDTH), np.float32)
    x = op("Gather", table, graph.input("input_ids", [1, tokens], np.int64))
    for layer in range(LAYERS):
        y = norm(x)
        keys = cached(f"keys_{layer}", rotate(heads(y, KEY_HEADS)))
        values = cached(f"values_{layer}", heads(y, KEY_HEADS))
        y = op("MatMul", rotate(heads(y, HEADS)), op("Transpose", keys, perm=[0, 1, 2, 4, 3]))
        y = op("Add", op("Mul", y, np.array(HEAD**-0.5, np.float32)), mask)
        y = op("Transpose", op("MatMul", op("Softmax", y), values), perm=[0, 3, 1, 2, 4])
        x = op("Add", x, linear(op("Reshape", y, ints(1, tokens, WIDTH)), WIDTH, WIDTH))
        y = norm(x)
        gate = linear(y, WIDTH, INNER)
        y = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(y, WIDTH, INNER))
        x = op("Add", x, linear(y, INNER, WIDTH))
    last = op("Slice", x, ints(-1), ints(tokens), ints(1))
    graph.output(linear(norm(last), WIDTH, VOCABULARY), [1, 1, VOCABULARY])
    return graph.serialize()
