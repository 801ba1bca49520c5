"""The detector DETR, from its published checkpoint, for pictures of one size."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from devkit import Array
from devkit.builder import GraphBuilder
from devkit.models.resnet import TimmWeights, backbone

REPOSITORY = "facebook/detr-resnet-50"
WIDTH, HEADS, LAYERS, QUERIES, STRIDE = 256, 8, 6, 100, 32


def coco_labels() -> list[str]:
    names = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())["id2label"]
    return [names[str(i)] for i in range(len(names))]


def _positions(rows: int, columns: int) -> Array:
    """For each cell, sines and cosines of its row, and then of its column."""
    periods = 10000 ** (np.arange(WIDTH // 4) / (WIDTH // 4))
    angles = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns) * 2 * np.pi
    phases = angles[..., None] / periods
    waves: Array = np.stack([np.sin(phases), np.cos(phases)], -1).astype(np.float32)
    return waves.reshape(1, -1, WIDTH)


def detr(width: int, height: int) -> bytes:
    """Gives each query's `scores` for COCO's classes, and its box's `corners` in pixels."""
    graph, weights = GraphBuilder(), TimmWeights(REPOSITORY, "model.backbone.conv_encoder.model.")

    def linear(x: str, name: str) -> str:
        product = graph.op("MatMul", x, weights.tensors[f"{name}.weight"].squeeze().T)
        return graph.op("Add", product, weights.tensors[f"{name}.bias"])

    def norm(x: str, name: str) -> str:
        parts = (weights.tensors[f"{name}.{part}"] for part in ("weight", "bias"))
        return graph.op("LayerNormalization", x, *parts)

    def attend(x: str, queries: str, keys: str, values: str, name: str) -> str:
        def heads(y: str, part: str, order: list[int]) -> str:
            split = np.array([1, -1, HEADS, WIDTH // HEADS])
            return graph.op(
                "Transpose", graph.op("Reshape", linear(y, f"{name}.{part}"), split), perm=order
            )

        q, k = heads(queries, "q_proj", [0, 2, 1, 3]), heads(keys, "k_proj", [0, 2, 3, 1])
        scale = np.array((WIDTH // HEADS) ** -0.5, np.float32)
        shares = graph.op("Softmax", graph.op("Mul", graph.op("MatMul", q, k), scale))
        y = graph.op("MatMul", shares, heads(values, "v_proj", [0, 2, 1, 3]))
        y = graph.op(
            "Reshape", graph.op("Transpose", y, perm=[0, 2, 1, 3]), np.array([1, -1, WIDTH])
        )
        return norm(graph.op("Add", x, linear(y, f"{name}.out_proj")), f"{name}_layer_norm")

    def feed_forward(x: str, name: str) -> str:
        y = linear(graph.op("Relu", linear(x, f"{name}.fc1")), f"{name}.fc2")
        return norm(graph.op("Add", x, y), f"{name}.final_layer_norm")

    x, channels = backbone(graph, 50, weights, graph.input("image", (1, 3, height, width)))
    x = graph.op("Transpose", graph.op("Reshape", x, np.array([1, channels, -1])), perm=[0, 2, 1])
    cells = linear(x, "model.input_projection")
    positions = graph.constant(_positions(-(-height // STRIDE), -(-width // STRIDE)))
    for name in (f"model.encoder.layers.{i}" for i in range(LAYERS)):
        placed = graph.op("Add", cells, positions)
        cells = feed_forward(attend(cells, placed, placed, cells, f"{name}.self_attn"), name)

    keys = graph.op("Add", cells, positions)
    queries = graph.constant(weights.tensors["model.query_position_embeddings.weight"][None])
    x = graph.constant(np.zeros((1, QUERIES, WIDTH), np.float32))
    for name in (f"model.decoder.layers.{i}" for i in range(LAYERS)):
        placed = graph.op("Add", x, queries)
        x = attend(x, placed, placed, x, f"{name}.self_attn")
        x = attend(x, graph.op("Add", x, queries), keys, cells, f"{name}.encoder_attn")
        x = feed_forward(x, name)
    x = norm(x, "model.decoder.layernorm")

    # The last class is "nothing".
    graph.op("Softmax", linear(x, "class_labels_classifier"))
    graph.nodes[-1].output[0] = "scores"
    for i in range(3):
        x = graph.op("Relu" if i < 2 else "Sigmoid", linear(x, f"bbox_predictor.layers.{i}"))
    from_middle_and_size = np.kron([[1, 1], [-0.5, 0.5]], np.diag([width, height]))
    graph.op("MatMul", x, from_middle_and_size.astype(np.float32))
    graph.nodes[-1].output[0] = "corners"
    graph.output("scores", [1, QUERIES, len(coco_labels()) + 1])
    graph.output("corners", [1, QUERIES, 4])
    return graph.serialize()
