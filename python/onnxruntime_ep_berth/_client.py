"""A client of `berth serve`."""

import os
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from onnxruntime_ep_berth import _berth

if TYPE_CHECKING:
    import asyncio

    from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")

# How often a client that has lost its server looks for another, in asyncio.
RECONNECT_SECONDS = 0.05


class TensorInfo(NamedTuple):
    """As the model declares it. A dimension of -1 is free, and a shape of None wholly so."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None


def _copy(outputs: dict[str, _berth.Tensor]) -> dict[str, "NDArray[Any]"]:
    import numpy as np

    return {name: np.array(tensor) for name, tensor in outputs.items()}


class Client(_berth.Client):
    """One connection, for one thread at a time."""

    @property
    def inputs(self) -> list[TensorInfo]:
        return [TensorInfo(*declared) for declared in self._inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [TensorInfo(*declared) for declared in self._outputs]

    def _submit_copies(self, inputs: Mapping[str, "ArrayLike"]) -> int:
        import numpy as np

        for name, value in inputs.items():
            given = np.asarray(value)
            room = np.asarray(self.tensor(name, given.shape))
            np.copyto(room, given, "same_kind" if room.dtype.kind == "f" else "unsafe")
            if room.dtype.kind != "f" and room.dtype != given.dtype and (room != given).any():
                raise ValueError(f"{name!r} is {room.dtype}, which cannot hold these values")
        return self.submit()

    def _check_none_pending(self) -> None:
        if self.pending:
            raise RuntimeError("an earlier request is on its way: collect() or cancel() it first")

    def run(
        self, inputs: Mapping[str, "ArrayLike"], timeout: float | None = None
    ) -> dict[str, "NDArray[Any]"]:
        """One request, copied in and out. tensor(), submit() and collect() copy nothing."""
        self._check_none_pending()
        start = time.monotonic()
        self.acquire(timeout)
        self._submit_copies(inputs)
        if timeout is not None:
            timeout = max(0, timeout - (time.monotonic() - start))
        return _copy(self.collect(timeout))

    async def _await(self, attempt: Callable[[float], T]) -> T:
        import asyncio

        loop = asyncio.get_running_loop()
        while True:
            try:
                return attempt(0)
            except TimeoutError:
                pass
            if self.fileno() < 0:
                await asyncio.sleep(RECONNECT_SECONDS)
                continue
            # Ours alone, whoever else waits on this client, and even if it is closed meanwhile.
            handle, readable = os.dup(self.fileno()), asyncio.Event()
            try:
                loop.add_reader(handle, readable.set)
                await readable.wait()
            finally:
                loop.remove_reader(handle)
                os.close(handle)

    async def acquire_async(self) -> None:
        """acquire(), for asyncio."""
        await self._await(self.acquire)

    async def collect_async(self) -> dict[str, _berth.Tensor]:
        """collect(), for asyncio. If the wait is cancelled, the request stays pending."""
        return await self._await(self.collect)

    @cached_property
    def _turn(self) -> "asyncio.Lock":
        import asyncio

        return asyncio.Lock()

    async def run_async(self, inputs: Mapping[str, "ArrayLike"]) -> dict[str, "NDArray[Any]"]:
        """run(), for asyncio. Tasks take turns, and one that is cancelled gives up its request."""
        async with self._turn:
            self._check_none_pending()
            await self.acquire_async()
            self._submit_copies(inputs)
            try:
                return _copy(await self.collect_async())
            finally:
                if self.pending:
                    self.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(
    path: str | os.PathLike[str],
    *,
    model: str | None = None,
    wait: float | None = 0,
    slots: int = 2,
    input_capacity: int = 32 << 20,
    output_capacity: int = 32 << 20,
    device: str = "cpu",
    reconnect: bool = False,
    newest: bool = False,
) -> Client:
    """Connects to `berth serve`, giving a server that is still starting `wait` seconds.

    `model` is a file's name without its extension; the default is the server's first. `slots`
    requests can be on their way at once. The capacities are the bytes of room for each tensor whose
    shape is free, and for each frame. With a GPU as the `device`, the inputs' room lies there.

    With `reconnect`, requests outlast the server and go to the next. With `newest`, each request
    replaces the one that waits its turn, so the client never falls behind.
    """
    return Client(
        path,
        model=model,
        wait=wait,
        slots=slots,
        input_capacity=input_capacity,
        output_capacity=output_capacity,
        device=device,
        reconnect=reconnect,
        newest=newest,
    )
