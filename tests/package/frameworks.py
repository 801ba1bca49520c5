"""Libraries that speak DLPack as PyTorch and CuPy do: one on the host, one on the stand-in GPU."""

import ctypes as c
import threading

import numpy as np

pointer_in = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
Deleter = c.CFUNCTYPE(None, c.c_void_p)
UNVERSIONED, VERSIONED = b"dltensor", b"dltensor_versioned"


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Unversioned(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


def read_capsule(capsule):
    """Valid while the capsule lives."""
    return Versioned.from_address(pointer_in(capsule, VERSIONED))


class Array:
    """Floats at an address. `version` None makes it a producer from before DLPack 1."""

    def __init__(self, address, shape, device=(1, 0), version=(1, 1), flags=0, gpu=None):
        self.address, self.device, self.version, self.gpu = address, device, version, gpu
        self.exports = 0
        self.shape, self.deleter = (c.c_int64 * len(shape))(*shape), Deleter(self.delete)
        offset = 16 if address else 0
        self.tensor = DLTensor(address - offset, device, len(shape), (2, 32, 1, 0), self.shape)
        self.tensor.byte_offset, self.flags = offset, flags

    def delete(self, _):
        self.exports -= 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **newer):
        if newer and not self.version:
            raise TypeError("unexpected keyword argument")
        if self.gpu:
            self.gpu.order_before(stream)
        else:
            assert stream is None
        self.exports += 1
        if newer:
            self.managed = Versioned(self.version, None, self.deleter, self.flags, self.tensor)
        else:
            self.managed = Unversioned(self.tensor, None, self.deleter)
        return new_capsule(c.addressof(self.managed), VERSIONED if newer else UNVERSIONED, None)


class Gpu:
    """A framework with a stream of its own, on which its kernels are slow."""

    def __init__(self, device):
        kind, ordinal = device.split(":")
        self.is_cuda, self.ordinal = kind == "cuda", int(ordinal)
        self.driver = c.CDLL("libcuda.so.1" if self.is_cuda else "libamdhip64.so.7")
        self.context, self.stream, self.event = c.c_void_p(), c.c_void_p(), c.c_void_p()
        self.buffers, self.kept = [], []

    def call(self, cuda, hip, *arguments):
        assert getattr(self.driver, cuda if self.is_cuda else hip)(*arguments) == 0

    def __enter__(self):
        self.call("cuInit", "hipInit", 0)
        if self.is_cuda:
            self.driver.cuDevicePrimaryCtxRetain(c.byref(self.context), self.ordinal)
        self.call("cuCtxPushCurrent_v2", "hipSetDevice", self.context or self.ordinal)
        self.call("cuStreamCreate", "hipStreamCreateWithFlags", c.byref(self.stream), 1)
        self.call("cuEventCreate", "hipEventCreateWithFlags", c.byref(self.event), 2)
        return self

    def __exit__(self, *_):
        self.call("cuCtxSynchronize", "hipDeviceSynchronize")
        for buffer in self.buffers:
            self.call("cuMemFree_v2", "hipFree", buffer)
        self.call("cuStreamDestroy_v2", "hipStreamDestroy", self.stream)
        self.call(
            "cuCtxPopCurrent_v2", "hipSetDevice", c.byref(self.context) if self.is_cuda else 0
        )

    def empty(self, shape, **options):
        self.buffers.append(c.c_void_p())
        size = c.c_size_t(4 * int(np.prod(shape)))
        self.call("cuMemAlloc_v2", "hipMalloc", c.byref(self.buffers[-1]), size)
        device = 2 if self.is_cuda else 10, self.ordinal
        return Array(self.buffers[-1].value, shape, device, gpu=self, **options)

    def order_before(self, stream):
        if stream == -1:
            return
        assert stream not in ((0, 2) if self.is_cuda else (1, 2))
        self.call("cuEventRecord", "hipEventRecord", self.event, self.stream)
        waiting = c.c_void_p(None if stream in (None, 0, 1) else stream)
        self.driver.standin_stream_wait_event(waiting, self.event)

    def from_dlpack(self, tensor):
        """Gives its address, and has let go of it again, as `from_dlpack(x).copy_(y)` does."""
        capsule = tensor.__dlpack__(stream=int(self.is_cuda), max_version=(1, 0))
        return read_capsule(capsule).tensor.data

    def _copy(self, to, source, size, seconds):
        released = c.c_uint32()
        self.kept.append(released)
        self.driver.standin_stream_stall(self.stream, c.byref(released))
        arguments = c.c_void_p(to), c.c_void_p(source), c.c_size_t(size)
        any_direction = () if self.is_cuda else (4,)
        self.call("cuMemcpyAsync", "hipMemcpyAsync", *arguments, *any_direction, self.stream)
        threading.Timer(seconds, setattr, (released, "value", 1)).start()

    def write_late(self, address, array, seconds=0.1):
        self.kept.append(array)
        self._copy(address, array.ctypes.data, array.nbytes, seconds)

    def read_late(self, address, shape, seconds=0.1):
        """The array is filled once the stream has been synchronised."""
        self.kept.append(array := np.empty(shape, np.float32))
        self._copy(array.ctypes.data, address, array.nbytes, seconds)
        return array

    def synchronize(self):
        self.call("cuStreamSynchronize", "hipStreamSynchronize", self.stream)

    def read(self, address, shape):
        array = self.read_late(address, shape, 0)
        self.synchronize()
        return array
