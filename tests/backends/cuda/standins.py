"""Producers and consumers that each speak one protocol, as a library that we do not know would."""

import ctypes

import cupy

from tests.dlpack.producers import Producer, Versioned, capsule_pointer, new_capsule, rename_capsule

ENTRY = ctypes.c_void_p
Export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ENTRY))
CurrentStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ENTRY))


class Table(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous", ENTRY),
        ("allocate", ENTRY),
        ("export", Export),
        ("to_python", ENTRY),
        ("borrow", ENTRY),
        ("current_stream", CurrentStream),
    )


def table_of(cls):
    capsule = cls.__dlpack_c_exchange_api__
    return Table.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))


def raw_producer(pointer, device, size=256):
    """Bytes at any address, said to be on any DLPack device, with no ordering."""
    place = {"data": pointer, "device_type": device[0], "device_id": device[1]}
    return Producer(shape=(size,), strides=(1,), code=1, bits=8, **place)


class WithDLPack:
    """Works on a stream of its own that it tells nobody, and orders only in `__dlpack__`."""

    def __init__(self, array, stream):
        self.array, self.stream, self.asked = array, stream, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream, max_version=None):
        self.asked.append(stream)
        cupy.cuda.runtime.streamWaitEvent(stream, (event := self.stream.record()).ptr)
        del event
        return self.array.__dlpack__(stream=-1)

    @classmethod
    def from_dlpack(cls, producer, stream):
        capsule = producer.__dlpack__(stream=stream.ptr)
        return cls(cupy.from_dlpack(Unordered(capsule, producer.__dlpack_device__())), stream)


class Unordered:
    """Hands on a capsule whatever stream is asked for."""

    def __init__(self, capsule, device=(2, 0)):
        self.capsule, self.device = capsule, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **keywords):
        return self.capsule


@Export
def _export(producer, out):
    capsule = producer.array.__dlpack__(stream=-1, max_version=(1, 0))
    out[0] = ctypes.addressof(Versioned.from_address(capsule_pointer(capsule, _VERSIONED)))
    return rename_capsule(capsule, _USED)


@CurrentStream
def _current_stream(device_type, device_id, out):
    out[0] = WithTable.stream.ptr
    return 0


_VERSIONED, _USED, _TABLE_NAME = (
    b"dltensor_versioned",
    b"used_dltensor_versioned",
    b"dlpack_exchange_api",
)
_TABLE = Table((1, 3), export=_export, current_stream=_current_stream)


class WithTable:
    """Exports through the C table, which orders nothing but names a stream."""

    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(_TABLE), _TABLE_NAME, None)
    stream = None

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **keywords):
        raise AssertionError("the table comes first")


class WithInterface:
    """Speaks only the CUDA Array Interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None} | changes
