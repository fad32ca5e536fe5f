"""DLPack structs built by hand, for what no framework would export, and read by hand too."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint32, c_uint64, c_void_p

import numpy as np

READ_ONLY, IS_COPIED, PADDED = 1, 2, 4
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


def _api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = _api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
_is_valid = _api("PyCapsule_IsValid", c_int, c_void_p, c_char_p)
capsule_name = _api("PyCapsule_GetName", c_char_p, ctypes.py_object)
capsule_pointer = _api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_set_name = _api("PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)
_keep_for_ever = _api("Py_IncRef", None, ctypes.py_object)

_ALIVE = []  # A deleter may run long after its test.


def rename_capsule(capsule, name):
    _keep_for_ever(name)  # The capsule only points at it, and may outlive every module.
    return _set_name(capsule, name)


def contents(capsule):
    """The struct in an unconsumed capsule, which stays alive with it."""
    name = capsule_name(capsule)
    kind = Versioned if name == b"dltensor_versioned" else Legacy
    managed = kind.from_address(capsule_pointer(capsule, name))
    managed.capsule = capsule
    return managed


def _axes(values):
    return None if values is None else (c_int64 * len(values))(*values)


class Producer:
    """Exports float32 0 to 23 as 2x3, but for the fields that are given, and counts releases."""

    def __init__(self, *, version=(1, 3), flags=0, shape=(2, 3), strides=(3, 1), **fields):
        self.memory = np.arange(24, dtype=np.float32)
        self.releases = 0
        self.calls = []
        deleter = fields.pop("deleter", Deleter(self._release))
        defaults = {"data": self.memory.ctypes.data, "ndim": len(shape or ()), "device_type": 1}
        defaults |= {"code": 2, "bits": 32, "lanes": 1}
        tensor = DLTensor(shape=_axes(shape), strides=_axes(strides), **defaults | fields)
        self.name = b"dltensor_versioned" if version else b"dltensor"
        self.managed = (
            Versioned(*version, None, deleter, flags, tensor)
            if version
            else Legacy(tensor, None, deleter)
        )
        self._destructor = Deleter(self._destroy)
        _ALIVE.append(self)

    def _release(self, _):
        self.releases += 1

    def _destroy(self, capsule):
        if _is_valid(capsule, self.name):
            self.releases += 1

    def capsule(self):
        return new_capsule(ctypes.addressof(self.managed), self.name, self._destructor)

    def __dlpack__(self, **keywords):
        self.calls.append(keywords)
        return self.capsule()

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id
