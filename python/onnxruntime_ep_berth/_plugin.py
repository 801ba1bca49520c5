"""The plugin, in whichever flavour of ONNX Runtime is installed."""

import os
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from onnxruntime_ep_berth import _berth
from onnxruntime_ep_berth._options import Provider, create

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

FOLDER = Path(__file__).absolute().parent
EP_NAMES = {
    "cpu": "BerthExecutionProvider",
    "cpu-stream": "BerthStreamExecutionProvider",
    "cuda": "BerthCudaExecutionProvider",
    "hip": "BerthHipExecutionProvider",
}

_registering = threading.Lock()


def get_library_path() -> str:
    """The file to pass to onnxruntime.register_execution_provider_library."""
    return str((FOLDER / "lib/libonnxruntime_ep_berth.so").resolve())


def get_ep_name() -> str:
    """The provider that suits most uses: that of the device "cpu"."""
    return EP_NAMES["cpu"]


def get_ep_names() -> list[str]:
    """The providers of this machine's devices, the one for "cpu" first."""
    return list(dict.fromkeys(EP_NAMES[name.partition(":")[0]] for name in _berth.devices()))


def import_onnxruntime() -> ModuleType:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        raise ModuleNotFoundError(
            "Berth runs models inside ONNX Runtime 1.24 or later, which is not installed: "
            "`pip install onnxruntime`, or another flavour such as onnxruntime-gpu",
            name="onnxruntime",
        ) from None
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise ImportError(
            f"Berth needs ONNX Runtime 1.24 or later, but {onnxruntime.__version__} is installed: "
            "`pip install --upgrade onnxruntime`"
        )
    module: ModuleType = onnxruntime
    return module


def ep_devices() -> dict[str, Any]:
    """ONNX Runtime's objects for our devices. Registers the plugin unless someone has."""
    ort = import_onnxruntime()
    with _registering:
        if not any(device.ep_vendor == "Berth" for device in ort.get_ep_devices()):
            ort.register_execution_provider_library("berth", get_library_path())
    return {d.ep_metadata["device"]: d for d in ort.get_ep_devices() if d.ep_vendor == "Berth"}


def provider_for(device: str, threads: int | None, ep_options: Mapping[str, object]) -> Provider:
    known = ep_devices()
    if device not in known:
        raise ValueError(f"there is no device {device!r}; there are: {', '.join(known)}")
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}, not 1 or more")
    if threads is not None and device == "cpu-stream":
        ep_options = {**ep_options, "threads": threads}
    return Provider(known[device], {k: str(v) for k, v in ep_options.items()}, threads)


def session(
    model: str | bytes | os.PathLike[str],
    device: str = "cpu",
    *,
    threads: int | None = None,
    session_options: "SessionOptions | None" = None,
    **ep_options: str | int | os.PathLike[str],
) -> "InferenceSession":
    """An onnxruntime.InferenceSession on Berth, with options such as precision="fast".

    `session_options` apply to it, and stay usable for other sessions.
    """
    ort, provider = import_onnxruntime(), provider_for(device, threads, ep_options)
    return create(ort, model, session_options, provider, partial(ort.InferenceSession, model))
