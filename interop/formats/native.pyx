"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint64_t, uint8_t
from libc.string cimport memcpy

from interop.errors import FormatError

include "wire.pxi"
include "fields.pxi"
