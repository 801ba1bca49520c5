"""Making a session from the caller's SessionOptions, which stay usable for another.

ONNX Runtime's Python API adds a provider by changing the options, and has no call that copies them.
"""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Model = str | bytes | os.PathLike[str]
# Makes an InferenceSession of the model, from options and further arguments.
Builder = Callable[..., Any]

# A ModelProto of IR version 8 and opset 17, with an empty graph.
_EMPTY_MODEL = b"\x08\x08\x3a\x00\x42\x02\x10\x11"


class Provider(NamedTuple):
    ep_device: Any
    ep_options: dict[str, str]
    threads: int | None


# Options that could not be copied, and the provider that was added to them.
_added: WeakKeyDictionary[Any, Provider] = WeakKeyDictionary()


def _create(build: Builder, options: Any, threads: int | None, **rest: Any) -> Any:
    callers_threads = options.intra_op_num_threads
    options.intra_op_num_threads = threads or callers_threads
    try:
        # With its fallback, ONNX Runtime would answer an error by quietly leaving Berth out.
        return build(options, enable_fallback=0, **rest)
    finally:
        options.intra_op_num_threads = callers_threads


def _create_in_place(build: Builder, options: Any, provider: Provider) -> Any:
    """Adds the provider to these options, unless an earlier call has."""
    if options not in _added:
        options.add_provider_for_devices([provider.ep_device], provider.ep_options)
        _added[options] = provider
    elif _added[options][:2] != provider[:2]:
        raise ValueError(
            "ONNX Runtime cannot copy session_options that hold providers or custom operators, and "
            "these are bound to another device or other options of Berth's: make new ones"
        )
    return _create(build, options, provider.threads)


def _copy(ort: ModuleType, options: Any, model: Model = _EMPTY_MODEL) -> Any:
    """All but providers and custom operators, from a session that is loaded and never prepared."""
    is_path = not isinstance(model, bytes)
    # The last argument keeps it from reading the empty model in the format that the options name.
    loaded = ort.capi._pybind_state.InferenceSession(
        options, os.fspath(model), is_path, model is _EMPTY_MODEL
    )
    if options.enable_profiling:
        Path(loaded.end_profiling()).unlink(missing_ok=True)
    return loaded.session_options


def _create_apart(
    ort: ModuleType, model: Model, options: Any, provider: Provider, build: Builder
) -> Any:
    """Leaves the options as they are, wherever ONNX Runtime has a way to."""
    copy = _copy(ort, options)
    if options.has_providers() and not copy.has_providers():
        return _create_in_place(build, options, provider)
    try:
        return _create_in_place(build, copy, provider)
    except ort.capi._pybind_state.Fail as error:
        if "is not a registered function/op" not in str(error):
            raise
    _copy(ort, options, model)  # raises if the caller's options lack that operator too
    # Newer versions take a plugin's first device by name, which then logs to the default logger.
    name = provider.ep_device.ep_name
    first = next(each for each in ort.get_ep_devices() if each.ep_name == name)
    if name in ort.get_available_providers() and first is provider.ep_device:
        by_name = [(name, provider.ep_options)]
        return _create(build, options, provider.threads, providers=by_name)
    return _create_in_place(build, options, provider)


def create(ort: ModuleType, model: Model, options: Any, provider: Provider, build: Builder) -> Any:
    """`options` may be None."""
    if options is None:
        own = ort.SessionOptions()
        # Threads that spin on after a run take the cores from whatever runs next.
        own.add_session_config_entry("session.force_spinning_stop", "1")
        made = _create_in_place(build, own, provider)
    else:
        made = _create_apart(ort, model, options, provider, build)
    made._berth_device = provider.ep_device.ep_metadata["device"]
    made._berth_options = options  # a copy points into what they keep alive
    return made
