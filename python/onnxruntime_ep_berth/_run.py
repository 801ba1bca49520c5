"""Running a session on memory that is already there."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from onnxruntime_ep_berth._berth import FailedError, Semaphore, Stream, describe
from onnxruntime_ep_berth._plugin import EP_NAMES, ep_devices, import_onnxruntime

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from onnxruntime_ep_berth._berth import Memory, Place

Point = tuple[Semaphore, int]
Places = tuple[tuple["Place", ...], tuple["Place", ...]]

# Sets of tensors for which a session keeps ONNX Runtime's values. They hold addresses, not memory.
KEPT_CALLS = 256


def _device_of(session: "InferenceSession") -> str:
    if hasattr(session, "_berth_device"):
        return str(session._berth_device)
    providers = session.get_providers()
    kind = next((kind for kind, name in EP_NAMES.items() if name in providers), "cpu")
    if kind.startswith("cpu"):
        return kind
    candidates = [name for name in ep_devices() if name.startswith(kind)]
    if len(candidates) > 1:
        raise ValueError(
            "with several GPUs, make the session with berth.session(), which names one"
        )
    return candidates[0]


def _overlap(a: "Place", b: "Place") -> bool:
    return max(a[1], b[1]) < min(a[1] + a[2], b[1] + b[2])


def _check_apart(inputs: tuple["Place", ...], outputs: tuple["Place", ...]) -> None:
    for i, output in enumerate(outputs):
        clashes = [other for other in outputs[:i] if _overlap(output, other)]
        for other in clashes + [other for other in inputs if other[0] == output[0]]:
            raise ValueError(f"the output {output[0]!r} overlaps {other[0]!r}")


def _is_overwritten(place: "Place", outputs: tuple["Place", ...]) -> bool:
    return any(_overlap(place, output) for output in outputs)


def _has_private_api(ort: Any, session: "InferenceSession") -> bool:
    try:
        internals = ort.capi._pybind_state
        vector, run = internals.OrtValueVector, session._sess.run_with_ortvaluevector
        return all(map(callable, [internals.OrtDevice, vector.push_back_batch, run]))
    except AttributeError:
        return False


def _run_with_binding(session: "InferenceSession", places: Places) -> None:
    """Through the public API. It copies a host input to a device as it binds, so each run binds."""
    import numpy as np

    binding = session.io_binding()
    for bind, tensors in zip((binding.bind_input, binding.bind_output), places, strict=True):
        for name, address, _, dtype, shape, device in tensors:
            kind, ordinal = (device or "cpu:0").split(":")
            bind(name, kind, int(ordinal), np.dtype(dtype), list(shape), address)
    session.run_with_iobinding(binding)


class _Runner:
    """What is kept with a session."""

    def __init__(self, session: "InferenceSession") -> None:
        self.ort = import_onnxruntime()
        self.device = _device_of(session)
        self.options = self.ort.RunOptions()
        self.calls: dict[Places, tuple[Any, ...]] = {}
        self.has_private_api = _has_private_api(self.ort, session)

    def _ort_device(self, device: str | None) -> Any:
        make = self.ort.capi._pybind_state.OrtDevice
        # The host's memory is also that of cpu-stream, and saying so saves a copy.
        if device is None and self.device != "cpu-stream":
            return make(make.cpu(), make.default_memory(), 0)
        info = ep_devices()[self.device].memory_info(self.ort.OrtDeviceMemoryType.DEFAULT)
        kind = make.gpu() if device else make.npu()
        return make(kind, make.default_memory(), info.device_vendor_id, info.device_id)

    def _values(self, places: tuple["Place", ...]) -> tuple[list[str], Any, list[Any]]:
        import numpy as np

        values, devices = self.ort.capi._pybind_state.OrtValueVector(), []
        for _, address, _, dtype, shape, device in places:
            devices.append(self._ort_device(device))
            values.push_back_batch(
                [None], [address], [np.dtype(dtype)], [list(shape)], devices[-1:]
            )
        return [place[0] for place in places], values, devices

    def prepare(self, places: Places) -> tuple[Any, ...]:
        """The arguments of run_with_ortvaluevector, the one call that neither copies nor waits.

        There are none where ONNX Runtime's private API has moved, or an input has to be copied.
        """
        for name, *_, device in places[0] + places[1]:
            if device not in (None, self.device):
                raise ValueError(f"{name!r} is on {device}, but the session is on {self.device}")
        _check_apart(*places)
        copies = self.device == "cpu" and any(_is_overwritten(x, places[1]) for x in places[0])
        if copies or not self.has_private_api:
            return ()
        if len(self.calls) >= KEPT_CALLS:
            self.calls.clear()
        call = self.calls[places] = (*self._values(places[0])[:2], *self._values(places[1]))
        return call


def _run_with_care(
    session: "InferenceSession", runner: _Runner, places: Places, dma_bufs: list["Memory"]
) -> None:
    """With a dma-buf's sync calls, and on `cpu` with copies of the inputs that an output lies on.

    There, ONNX Runtime's own nodes might overwrite an input that they still read.
    """
    import numpy as np

    with ExitStack() as stack:
        for memory in dma_bufs:
            memory._access(True)
            stack.callback(memory._access, False)
        inputs, copies = list(places[0]), []
        for i, (name, address, size, dtype, shape, device) in enumerate(inputs):
            if runner.device == "cpu" and _is_overwritten(inputs[i], places[1]):
                copies.append(np.empty(shape, dtype))
                ctypes.memmove(copies[-1].ctypes.data, address, size)
                inputs[i] = name, copies[-1].ctypes.data, size, dtype, shape, device
        places = tuple(inputs), places[1]
        if call := runner.calls.get(places) or runner.prepare(places):
            session._sess.run_with_ortvaluevector(runner.options, *call)
        else:
            _run_with_binding(session, places)


def _queue(
    session: "InferenceSession", runner: _Runner, call: tuple[Any, ...], errors: list[BaseException]
) -> Callable[[str, str], str | None]:
    def start(key: str, bridge: str) -> str | None:
        options = runner.ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        options.add_run_config_entry(key, bridge)
        try:
            session.run_with_ortvaluevector(options, *call)
        except BaseException as error:
            errors.append(error)
            return f"the run failed: {error}"
        return None

    return start


def run(
    session: "InferenceSession",
    inputs: dict[str, Any],
    outputs: dict[str, Any],
    *,
    wait: Point | None = None,
    signal: Point | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
) -> None:
    """Waits, runs the session from `inputs` into `outputs` where they lie, and signals.

    `timeout` is for the wait. With a `stream`, all three are only queued. If the run fails, or what
    it waits for has, then so does the semaphore of `signal`. With neither `wait` nor `stream`, it
    first waits for the frameworks that hold any of the tensors on a GPU.
    """
    try:
        runner = session._berth_runner
    except AttributeError:
        runner = session._berth_runner = _Runner(session)
    places, _imports, dma_bufs = describe(inputs, outputs, wait is None and stream is None)
    call = runner.calls.get(places) or runner.prepare(places)

    if stream is not None:
        if stream.device != runner.device:
            raise ValueError(
                f"the stream is on {stream.device}, but the session on {runner.device}"
            )
        if not call:
            raise NotImplementedError(
                f"this Berth cannot queue a run in ONNX Runtime {runner.ort.__version__}: "
                "upgrade it, or leave out the stream"
            )
        errors: list[BaseException] = []
        tensors = [*inputs.values(), *outputs.values()]
        stream._run(session, tensors, _queue(session, runner, call, errors), wait, signal, timeout)
        if errors:
            raise errors.pop()
        return

    ready = False
    try:
        if wait is not None:
            wait[0].wait(wait[1], timeout)
        ready = True
        if call and not dma_bufs:
            # Past the public method, whose own checks take half a microsecond.
            session._sess.run_with_ortvaluevector(runner.options, *call)
        else:
            _run_with_care(session, runner, places, dma_bufs)
    except BaseException as error:
        # A wait that timed out or was interrupted can be made again. A driver's cannot fail.
        if signal is not None and (ready or isinstance(error, FailedError)):
            with suppress(NotImplementedError):
                signal[0].fail(f"the run failed: {error}")
        raise
    if signal is not None:
        signal[0].signal(signal[1])
