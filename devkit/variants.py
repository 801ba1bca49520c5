"""The same model as people also ship it: in float16, quantised, or taking bytes."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from devkit import Feed
from devkit.builder import GraphBuilder


def _with_floats_as(dtype: DTypeLike, feed: Feed) -> Feed:
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in feed.items()}


def in_half(model: bytes, feed: Feed, **options: Any) -> tuple[bytes, Feed]:
    """Its weights, inputs and outputs are float16."""
    converted = convert_float_to_float16(
        onnx.load_from_string(model), min_positive_val=6e-8, max_finite_val=65504, **options
    )
    del converted.graph.value_info[:]  # the converter leaves those of sequences as floats
    return bytes(converted.SerializeToString()), _with_floats_as(np.float16, feed)


def in_floats(model: bytes, feed: Feed) -> tuple[bytes, Feed]:
    """A float16 model's own weights and inputs, computed with in float32."""
    widened = onnx.load_from_string(model)
    graph, half, single = widened.graph, onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == half:
            floats = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(floats, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == half:
            attribute.i = single
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == half:
            value.type.tensor_type.elem_type = single
    return bytes(widened.SerializeToString()), _with_floats_as(np.float32, feed)


class _Calibration:
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def in_int8(model: bytes, feed: Feed | None = None, **options: Any) -> bytes:
    """By ONNX Runtime's tools: statically, calibrated on the feed, or without one dynamically."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model)
        if feed:
            quantization.quantize_static(source, result, _Calibration(feed), **options)
        else:
            quantization.quantize_dynamic(source, result, **options)
        return result.read_bytes()


def in_blocks(model: bytes, **options: Any) -> bytes:
    """Its matrices become MatMulNBits, by ONNX Runtime's tool."""
    # Importing it turns on Python's log at the level INFO.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.getLogger().setLevel(logging.WARNING)
    quantizer = MatMulNBitsQuantizer(onnx.load_from_string(model), **options)
    quantizer.process()
    return bytes(quantizer.model.model.SerializeToString())


def taking_bytes(model: bytes, feed: Feed) -> tuple[bytes, Feed]:
    """Its only input becomes uint8, with a cast and a scale in front."""
    changed = onnx.load_from_string(model)
    graph, ((name, x),) = changed.graph, feed.items()
    graph.input[0].name = "bytes"
    graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    graph.initializer.append(numpy_helper.from_array(np.array(1 / 255, x.dtype), "per_level"))
    to = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph.node.insert(0, helper.make_node("Mul", ["levels", "per_level"], [name]))
    graph.node.insert(0, helper.make_node("Cast", ["bytes"], ["levels"], to=to))
    levels = np.random.default_rng(0).integers(0, 256, x.shape, np.uint8)
    return bytes(changed.SerializeToString()), {"bytes": levels}


def blurred_negative(width: int, height: int) -> bytes:
    """A light filter from one RGBA frame to another, for examples/vulkan_gpu."""
    graph, shape = GraphBuilder(), [1, height, width, 4]
    x = graph.op("Cast", graph.input("frame", shape, np.uint8), to=onnx.TensorProto.FLOAT)
    x = graph.op("Transpose", x, perm=[0, 3, 1, 2])
    taps = np.tile(np.outer([1, 2, 1], [1, 2, 1]) / -16, (4, 1, 1, 1)).astype(np.float32)
    x = graph.op("Conv", x, taps, np.full(4, 255.5, np.float32), group=4, pads=[1] * 4)
    x = graph.op("Transpose", x, perm=[0, 2, 3, 1])
    graph.op("Cast", x, to=onnx.TensorProto.UINT8)
    graph.nodes[-1].output[0] = "result"
    graph.output("result", shape, np.uint8)
    return graph.serialize()
