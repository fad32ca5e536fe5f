from libc.stdint cimport int64_t
from libcpp cimport bool as cpp_bool
from libcpp.string cimport string


cdef extern from "plan/plan.h" namespace "interop" nogil:
    cdef enum class Scalar:
        pass

    cdef enum class CopyKind:
        Nothing
        Linear
        Rows
        Transpose
        General

    cdef struct Conversion:
        Scalar source
        cpp_bool swap_bytes
        cpp_bool conjugate
        cpp_bool negate
        Scalar destination
        cpp_bool saturate

    cdef struct CopyRequest:
        char* dst
        const char* src
        int ndim
        const int64_t* shape
        const int64_t* dst_strides
        const int64_t* src_strides
        Conversion conversion

    cdef struct CopyPlan:
        CopyKind kind
        Conversion conversion
        char* dst
        const char* src
        int64_t count
        int ndim

    cpp_bool is_plain(Conversion conversion)
    int size_of(Scalar type)
    void make_plan(const CopyRequest& request, CopyPlan& plan)
    cpp_bool may_overlap(const CopyPlan& plan)
    void split_through(const CopyPlan& plan, char* scratch, CopyPlan& gather, CopyPlan& scatter)
    string describe(const CopyPlan& plan) except +
