"""Berth for the sessions of a program that does not know of it."""

import os
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from onnxruntime_ep_berth._options import Provider, create
from onnxruntime_ep_berth._plugin import EP_NAMES, import_onnxruntime, provider_for, session

# A ModelProto of IR version 8 and opset 17, with one Relu from the floats "x" to "y".
_RELU_MODEL = (
    b'\x08\x08:\x27\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\t\n\x01x\x12\x04\n\x02\x08\x01b\t\n\x01y\x12\x04\n\x02\x08\x01B\x02\x10\x11"
)
# Programs often pass all that get_available_providers() lists. Azure's runs nothing locally.
_NO_ACCELERATORS = {"CPUExecutionProvider", "AzureExecutionProvider", *EP_NAMES.values()}


def _leaves_the_choice(providers: Any) -> bool:
    """False also for what is malformed, which is for ONNX Runtime to refuse."""
    if not isinstance(providers, list | tuple):
        return providers is None
    names = [each[0] if isinstance(each, tuple) and each else each for each in providers]
    return all(isinstance(name, str) and name in _NO_ACCELERATORS for name in names) and not (
        names and names[0] in EP_NAMES.values()
    )


def _replace(owner: type, name: str, make: Callable[[Any], Callable[..., None]]) -> None:
    """A later call replaces this one's method, and does not wrap it."""
    current = getattr(owner, name)
    stock = getattr(current, "_berth_stock", current)
    method: Any = update_wrapper(make(stock), stock)
    method._berth_stock = stock
    setattr(owner, name, method)


def _constructor(provider: Provider, stock: Any) -> Callable[..., None]:
    def construct(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **rest: Any,
    ) -> None:
        as_asked = partial(stock, self, path_or_bytes, sess_options, providers, provider_options)
        # ONNX Runtime cannot save a model that has a plugin's nodes.
        bound = sess_options and (
            sess_options.has_providers() or sess_options.optimized_model_filepath
        )
        if bound or not _leaves_the_choice(providers):
            as_asked(**rest)
            return

        def build(options: Any, **more: Any) -> Any:
            stock(self, path_or_bytes, options, **rest | more)
            return self

        try:
            create(import_onnxruntime(), path_or_bytes, sess_options, provider, build)
        except Exception as error:
            cause = str(error)
        else:
            self._berth_installed = True
            # What set_providers() starts from.
            self._sess_options_initial = sess_options
            return
        # If the fault is the model's, this raises what the program would have got anyway.
        as_asked(**rest)
        warnings.warn(f"this session runs without Berth: {cause}", RuntimeWarning, stacklevel=2)

    return construct


def _provider_setter(stock: Any) -> Callable[..., None]:
    def set_providers(self: Any, providers: Any = None, provider_options: Any = None) -> None:
        if getattr(self, "_berth_installed", False):
            if _leaves_the_choice(providers):
                return
            del self._berth_installed, self._berth_device
        stock(self, providers, provider_options)

    return set_providers


def install(
    device: str = "cpu", *, threads: int | None = None, **ep_options: str | int | os.PathLike[str]
) -> None:
    """Makes each later onnxruntime.InferenceSession use Berth, with the arguments of session().

    A session that asks for another accelerator is left alone.
    """
    ort = import_onnxruntime()
    provider = provider_for(device, threads, ep_options)
    # A wrong option is an error now. A GPU is not started yet, since the program may fork.
    session(_RELU_MODEL, device if device.startswith("cpu") else "cpu", threads=1, **ep_options)
    _replace(ort.InferenceSession, "__init__", partial(_constructor, provider))
    _replace(ort.InferenceSession, "set_providers", _provider_setter)
