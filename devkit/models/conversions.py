"""A name such as "resnet18.uint8" is that model, converted."""

from collections.abc import Callable

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType

from devkit.variants import in_blocks, in_half, in_int8


def _static(model: bytes, activations: QuantType, form: QuantFormat = QuantFormat.QDQ) -> bytes:
    """For a model whose one input has a fixed shape, calibrated on noise."""
    (x,) = onnx.load_from_string(model).graph.input
    shape = [dim.dim_value for dim in x.type.tensor_type.shape.dim]
    feed = {x.name: np.random.default_rng(1).standard_normal(shape, np.float32)}
    return in_int8(model, feed, per_channel=True, activation_type=activations, quant_format=form)


CONVERSIONS: dict[str, Callable[[bytes], bytes]] = {
    "uint8": lambda model: _static(model, QuantType.QUInt8),
    "int8": lambda model: _static(model, QuantType.QInt8),
    "qlinear": lambda model: _static(model, QuantType.QUInt8, QuantFormat.QOperator),
    "dynamic": lambda model: in_int8(model, per_channel=True),
    "4bit": lambda model: in_blocks(model, block_size=32, accuracy_level=4),
    "4bit-fp32": lambda model: in_blocks(model, block_size=32),
    "8bit": lambda model: in_blocks(model, bits=8, block_size=32, accuracy_level=4),
    "float16": lambda model: in_half(model, {}, keep_io_types=True)[0],
}
