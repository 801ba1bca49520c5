"""Models and ONNX Runtime sessions for the demo, the tests and the benchmarks."""

import os
import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
# The build tree whose command and Python package the tests and benchmarks use.
BUILD = Path(os.environ.get("BERTH_BUILD", ROOT / "build")).resolve()

Array = NDArray[Any]
Feed = dict[str, Array]

# Recent ONNX Runtime wheels report usage over the network from a background thread.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def ort_headers() -> str:
    """The folder that the build has taken ONNX Runtime's headers from."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    return str(re.findall("^OnnxRuntime_INCLUDE_DIR:PATH=(.*)", cache, re.MULTILINE)[0])
