from cpython.object cimport PyObject

ctypedef object (*Constructor)(object cls, tuple args, PyObject* keywords)


cdef extern from *:
    """
    static PyObject* interop_refuse_new(PyTypeObject* type, PyObject* args, PyObject* keywords) {
      type->tp_init(Py_None, args, keywords);
      return NULL;
    }
    static void interop_seal(PyObject* type) {
      ((PyTypeObject*)type)->tp_new = interop_refuse_new;
    }
    #define interop_construct_with(type, function) \\
      (((PyTypeObject*)(type))->tp_new = (newfunc)(function), \\
       ((PyTypeObject*)(type))->tp_vectorcall = NULL)
    """
    # Makes `cls.__new__(cls)` raise what `__init__` raises, in place of giving out an object with
    # NULL fields. The class's own module calls the C constructor directly, and is not affected.
    void seal "interop_seal"(object cls)
    # Likewise for a class of interned values: calling it gives what `function` returns.
    void construct_with "interop_construct_with"(object cls, Constructor function)
