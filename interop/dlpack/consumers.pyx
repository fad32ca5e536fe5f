"""Consumers that would misread an export. No protocol says who asks, so the call stack must."""

import sys
from types import BuiltinFunctionType


cdef extern from *:
    """
    #include <unwind.h>

    static bool interop_is_called_by(PyObject* builtin) {
      struct Search { _Unwind_Ptr function; int frames_left; bool found; };
      Search search{reinterpret_cast<_Unwind_Ptr>(PyCFunction_GET_FUNCTION(builtin)), 12, false};
      _Unwind_Backtrace([](_Unwind_Context* frame, void* argument) {
        Search& search = *static_cast<Search*>(argument);
        search.found = _Unwind_GetRegionStart(frame) == search.function;
        return search.found || --search.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
      }, &search);
      return search.found;
    }
    """
    bint is_called_by "interop_is_called_by"(object builtin)


# Whether torch's compiled function of this name is asking.
cdef bint is_for_torch(str name) except -1:
    function = getattr(sys.modules.get("torch"), name, None)
    return isinstance(function, BuiltinFunctionType) and is_called_by(function)


# It aborts on a negative stride, and ignores the read-only flag. torch.tensor and torch.as_tensor
# call it too.
cdef bint is_for_torch_from_dlpack() except -1:
    try:
        return sys._getframe().f_globals.get("__name__") == "torch.utils.dlpack"
    except ValueError:  # A thread with no Python frame.
        return False
