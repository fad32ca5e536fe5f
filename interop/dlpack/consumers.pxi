# Consumers that need special care. No protocol says who asks, so the call stack must.

import sys
from types import BuiltinFunctionType

cdef dict borrowers = {}


cdef extern from *:
    """
    #include <unwind.h>

    static bool interop_is_called_by(PyObject* builtin) {
      struct Search { _Unwind_Ptr function; int frames_left; bool found; };
      Search search{reinterpret_cast<_Unwind_Ptr>(PyCFunction_GET_FUNCTION(builtin)), 20, false};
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
    return calling_module() == "torch.utils.dlpack"


cdef object torchs_stream(Device device):
    return sys.modules["torch"].cuda.current_stream(device.dl.device_id)


def declare_borrower(str package, load):
    """`load()` gives the Borrower, as `backends.cuda.borrowers` describes it, for a package."""
    borrowers[package] = load


cdef object borrower_named(str package):
    load = borrowers.get(package)
    return None if load is None else load()


cdef object calling_borrower():
    return borrower_named(calling_module().partition(".")[0])


cdef str calling_module():
    try:
        return str(sys._getframe().f_globals.get("__name__"))
    except ValueError:  # A thread with no Python frame.
        return ""
