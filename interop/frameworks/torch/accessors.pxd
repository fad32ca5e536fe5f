from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF


cdef extern from "interop/frameworks/torch/accessors.h" namespace "interop":
    object get_member(PyObject* member, object instance)
    bint ask_member(PyObject* member, object instance) except -1


# Held for good, so that no call has to count a reference to it.
cdef inline PyObject* member(object cls, str name) except NULL:
    found = getattr(cls, name)
    Py_INCREF(found)
    return <PyObject*>found
