"""Reads berthinfer's results as NumPy arrays."""

from typing import Any

import gi
import numpy as np
from numpy.typing import NDArray

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402


def result_of(buffer: Gst.Buffer, element: str) -> Gst.Structure:
    """What the berthinfer of that name attached to the buffer."""
    results = buffer.get_custom_meta("GstBerthMeta").get_structure()
    # PyGObject lends a field for as long as its structure lives.
    return results.get_value(element).copy()


def output_of(result: Gst.Structure, name: str) -> NDArray[Any]:
    data, (_, shape) = result.get_value(f"{name}.data"), result.get_array(f"{name}.shape")
    values = np.frombuffer(data.extract_dup(0, data.get_size()), result.get_string(f"{name}.type"))
    return values.reshape([shape.get_nth(i) for i in range(shape.n_values)])
