import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, Self, TypeAlias, TypedDict, Unpack, final, overload

from numpy.typing import ArrayLike, NDArray

version: str

class _HasFileno(Protocol):
    def fileno(self) -> int: ...

_Kind: TypeAlias = Literal["timeline", "binary", "keyed-mutex"]
_Color: TypeAlias = float | Sequence[float]
# Each is an offset and a row pitch, and for a third dimension a slice pitch.
_Planes: TypeAlias = Sequence[Sequence[int]]
# Name, address, bytes, dtype, shape, and the device unless it is the host.
Place: TypeAlias = tuple[str, int, int, str, tuple[int, ...], str | None]

# x, y, width and height.
_Box: TypeAlias = Sequence[float]
_Pixels: TypeAlias = Tensor | NDArray[Any]

class _Settings(TypedDict, total=False):
    mean: _Color
    std: _Color
    pad: _Color
    scale: float
    zero_point: int
    matrix: Literal["auto", "bt601", "bt709", "bt2020"]
    range: Literal["limited", "full"]
    siting: Literal["left", "center", "top-left", "top", "bottom-left", "bottom"]
    filter: Literal["bilinear", "antialiased"]
    fit: Literal["stretch", "letterbox"]
    order: Literal["rgb", "bgr", "gray", "rgba", "alpha"]
    layout: Literal["nchw", "nhwc"]

class _FrameOptions(_Settings, total=False):
    crop: _Box | None

class FailedError(RuntimeError): ...

def devices() -> list[str]: ...
def describe(
    inputs: dict[str, Any], outputs: dict[str, Any], unordered: bool, /
) -> tuple[tuple[tuple[Place, ...], tuple[Place, ...]], list[object], list[Memory]]: ...
def planes_to_tensor(
    format: str,
    width: int,
    height: int,
    planes: tuple[tuple[object, int], ...],
    tensor: _Pixels,
    /,
    **options: Any,
) -> Any: ...

@final
class Placement(tuple[int, int, int, int]):
    @property
    def x(self) -> int: ...
    @property
    def y(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def crop(self) -> tuple[int, int, int, int]: ...
    def to_frame(self, points: ArrayLike, /) -> NDArray[Any]: ...

@final
class Memory:
    def _access(self, begin: bool, /) -> None: ...
    @classmethod
    def create(cls, size: int, device: str = "cpu") -> Memory: ...
    @classmethod
    def from_fd(
        cls,
        fd: int | _HasFileno,
        size: int = 0,
        device: str = "cpu",
        *,
        handle_type: Literal["opaque-fd", "raw-fd", "dma-buf"] = "opaque-fd",
        read_only: bool = False,
        sealed: bool = False,
        dedicated: bool = False,
    ) -> Memory: ...
    def fileno(self) -> int: ...
    def tensor(
        self,
        shape: int | Sequence[int],
        dtype: object = "float32",
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> Tensor: ...
    def image(
        self,
        format: str,
        width: int,
        height: int,
        *,
        offset: int = 0,
        pitch: int = 0,
        planes: _Planes | None = None,
        depth: int = 1,
        layers: int = 1,
        levels: int = 1,
    ) -> Image: ...
    @property
    def size(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def _import_options(self) -> dict[str, Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Tensor:
    @property
    def memory(self) -> Memory: ...
    @property
    def offset(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def numpy(self) -> NDArray[Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Image:
    @property
    def memory(self) -> Memory: ...
    @property
    def format(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]: ...
    def plane(self, index: int = 0, level: int = 0) -> Tensor: ...
    @overload
    def to_tensor(
        self, tensor: _Pixels, *, stream: Stream | None = None, **options: Unpack[_FrameOptions]
    ) -> Placement: ...
    @overload
    def to_tensor(
        self,
        tensor: _Pixels,
        *,
        crop: Sequence[_Box] | NDArray[Any],
        stream: Stream | None = None,
        **options: Unpack[_Settings],
    ) -> list[Placement]: ...
    def from_tensor(
        self, tensor: _Pixels, *, stream: Stream | None = None, **options: Unpack[_FrameOptions]
    ) -> Placement: ...

@final
class Semaphore:
    @classmethod
    def create(cls, kind: _Kind = "timeline") -> Semaphore: ...
    @classmethod
    def from_fd(
        cls,
        fd: int | _HasFileno,
        kind: _Kind | Literal["sync-file"] = "timeline",
        device: str = "cpu",
    ) -> Semaphore: ...
    def fileno(self) -> int: ...
    def wait(self, value: int = ..., timeout: float | None = None) -> None: ...
    def signal(self, value: int = ...) -> None: ...
    def fail(self, reason: str, /) -> None: ...
    @property
    def value(self) -> int: ...
    @property
    def _import_options(self) -> dict[str, Any]: ...

@final
class Stream:
    @classmethod
    def create(cls, device: str = "cpu-stream") -> Stream: ...
    @property
    def device(self) -> str: ...
    def wait(self, semaphore: Semaphore, value: int, timeout: float | None = None) -> None: ...
    def signal(self, semaphore: Semaphore, value: int) -> None: ...
    def copy(self, to: Tensor, source: Tensor) -> None: ...
    def synchronize(self, timeout: float | None = None) -> None: ...
    def _run(
        self,
        session: object,
        tensors: list[Any],
        start: Callable[[str, str], str | None],
        wait: tuple[Semaphore, int] | None,
        signal: tuple[Semaphore, int] | None,
        timeout: float | None,
        /,
    ) -> None: ...

class Client:
    def __new__(
        cls,
        path: str | os.PathLike[str],
        *,
        wait: float | None = 0,
        slots: int = 2,
        input_capacity: int = ...,
        output_capacity: int = ...,
        model: str | None = None,
        device: str = "cpu",
        reconnect: bool = False,
        newest: bool = False,
    ) -> Self: ...
    @property
    def pending(self) -> int: ...
    @property
    def collected(self) -> int: ...
    @property
    def _inputs(self) -> tuple[tuple[str, str, tuple[int, ...] | None], ...]: ...
    @property
    def _outputs(self) -> tuple[tuple[str, str, tuple[int, ...] | None], ...]: ...
    def tensor(self, name: str, shape: Sequence[int] | None = None) -> Tensor: ...
    def frame(
        self,
        name: str,
        format: str,
        width: int,
        height: int,
        *,
        pitch: int = 0,
        planes: _Planes | None = None,
        size: tuple[int, int] | None = None,
        **options: Unpack[_FrameOptions],
    ) -> Tensor: ...
    @overload
    def image(
        self,
        name: str,
        image: Image,
        *,
        size: tuple[int, int] | None = None,
        **options: Unpack[_FrameOptions],
    ) -> Placement: ...
    @overload
    def image(
        self,
        name: str,
        image: Image,
        *,
        crop: Sequence[_Box] | NDArray[Any],
        size: tuple[int, int] | None = None,
        **options: Unpack[_Settings],
    ) -> list[Placement]: ...
    def placement(self, name: str, /) -> Placement: ...
    def tensor_at(self, name: str, tensor: Tensor) -> None: ...
    def acquire(self, timeout: float | None = None) -> None: ...
    def submit(self) -> int: ...
    def cancel(self, number: int | None = None) -> None: ...
    def is_pending(self, number: int, /) -> bool: ...
    def collect(self, timeout: float | None = None) -> dict[str, Tensor]: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
