"""ResNet v1.5 as PyTorch exports it for inference: batch normalisation folded into each Conv."""

from typing import Protocol

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from devkit import Array
from devkit.builder import Dims, GraphBuilder, random_weight

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
CLASSES = 1000


class Weights(Protocol):
    def layer(self, name: str, norm: str | None, *shape: int) -> tuple[Array, Array]:
        """The weight and bias of a layer, with the batch normalisation `norm` folded in."""


class RandomWeights:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def layer(self, name: str, norm: str | None, *shape: int) -> tuple[Array, Array]:
        bias = self.rng.normal(0, 0.1, shape[0]).astype(np.float32)
        return random_weight(self.rng, *shape, gain=1.1), bias


class TimmWeights:
    """A checkpoint on huggingface.co, such as timm/resnet18.a1_in1k."""

    def __init__(self, repository: str, prefix: str = "") -> None:
        tensors = load_file(hf_hub_download(repository, "model.safetensors"))
        self.tensors = {name.removeprefix(prefix): array for name, array in tensors.items()}

    def layer(self, name: str, norm: str | None, *shape: int) -> tuple[Array, Array]:
        weight = self.tensors[f"{name}.weight"].reshape(shape)
        if norm is None:
            return weight, self.tensors[f"{name}.bias"]
        gamma, beta, mean, variance = (
            self.tensors[f"{norm}.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + np.float32(1e-5))
        return weight * scale[:, None, None, None], beta - mean * scale


def backbone(graph: GraphBuilder, depth: int, weights: Weights, image: str) -> tuple[str, int]:
    """The last stage's features, and their channels."""

    def conv(x: str, name: str, norm: str, inputs: int, outputs: int, size: int, step: int) -> str:
        return graph.op(
            "Conv",
            x,
            *weights.layer(name, norm, outputs, inputs, size, size),
            dilations=[1, 1],
            group=1,
            kernel_shape=[size, size],
            pads=[size // 2] * 4,
            strides=[step, step],
        )

    def block(x: str, name: str, inputs: int, width: int, stride: int) -> tuple[str, int]:
        basic = [(width, 3, stride), (width, 3, 1)]
        bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y, channels = x, inputs
        for i, (outputs, size, step) in enumerate(basic if depth < 50 else bottleneck, start=1):
            y = graph.op("Relu", y) if i > 1 else y
            y = conv(y, f"{name}.conv{i}", f"{name}.bn{i}", channels, outputs, size, step)
            channels = outputs
        if channels != inputs:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", inputs, channels, 1, stride)
        return graph.op("Relu", graph.op("Add", y, x)), channels

    channels = 64
    x = graph.op("Relu", conv(image, "conv1", "bn1", 3, channels, 7, 2))
    x = graph.op("MaxPool", x, ceil_mode=0, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for stage, count in enumerate(BLOCKS[depth]):
        for i in range(count):
            stride = 2 if stage > 0 and i == 0 else 1
            x, channels = block(x, f"layer{stage + 1}.{i}", channels, 64 << stage, stride)
    return x, channels


def resnet(depth: int, weights: Weights, dims: Dims = (1, 3, 224, 224)) -> bytes:
    graph = GraphBuilder()
    x, channels = backbone(graph, depth, weights, graph.input("image", dims))
    x = graph.op("Flatten", graph.op("GlobalAveragePool", x), axis=1)
    graph.op("Gemm", x, *weights.layer("fc", None, CLASSES, channels), transB=1)
    graph.nodes[-1].output[0] = "logits"
    graph.output("logits", [dims[0], CLASSES])
    return graph.serialize()
