# What other packages may use, by the file that defines it.

from interop.core.kernel_abi cimport CopyPlan


# engine.pxi

# For other backends: the engine and its thread pool are linked into this module alone.
cdef int run_plan(const CopyPlan* plan) except -1
