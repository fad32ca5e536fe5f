# Calls a user's deallocator once, when the buffer that holds it goes.

import sys

ctypedef void (*NativeDeallocator)(void* data, size_t nbytes, void* argument) noexcept nogil


@cython.final
@cython.internal
cdef class Deallocator:
    """A buffer's owner. It does nothing until it is armed."""

    cdef bint armed
    cdef bint is_second
    cdef void* data
    cdef size_t nbytes
    cdef NativeDeallocator native
    cdef void* argument
    cdef object function
    cdef object held

    # In a garbage cycle this is too early, as other finalisers may still read the memory, and
    # `__dealloc__` is too late, as `function` may have been taken apart. So the job passes to a new
    # object, which that collection leaves whole, and which goes with the buffer.
    def __del__(self):
        cdef Deallocator second
        if not self.armed:
            return
        self.armed = False
        if not self.is_second:
            second = Deallocator.__new__(Deallocator)
            second.data, second.nbytes, second.argument = self.data, self.nbytes, self.argument
            second.native, second.function, second.held = self.native, self.function, self.held
            second.armed = second.is_second = True
            self.held = second
        elif self.native == NULL:
            self.function(<uintptr_t>self.data, self.nbytes)
        else:
            with nogil:
                self.native(self.data, self.nbytes, self.argument)


cdef Deallocator new_deallocator(object function, object argument, void* data, size_t nbytes,
                                 object owner):
    cdef Deallocator result = Deallocator.__new__(Deallocator)
    result.data, result.nbytes = data, nbytes
    result.function, result.held = function, (argument, owner)
    ctypes = sys.modules.get("ctypes")
    if isinstance(function, int) or (ctypes is not None and isinstance(function, ctypes._CFuncPtr)):
        result.native = <NativeDeallocator>as_address(function, "deallocator")
        result.argument = NULL if argument is None else as_address(argument, "deallocator_arg")
        if result.native == NULL:
            raise ArgumentError("the deallocator is a NULL pointer; pass None for no deallocator")
    elif not callable(function):
        raise ArgumentTypeError("a deallocator is a callable, a ctypes function or the address of "
                                f"a C function, not {function!r}")
    elif argument is not None:
        raise ArgumentTypeError("deallocator_arg is for a C function; a Python deallocator is "
                                "called as deallocator(ptr, nbytes)")
    return result


cdef void* as_address(object pointer, str what) except? NULL:
    address = pointer
    if not isinstance(pointer, int):
        import ctypes

        try:
            address = ctypes.cast(pointer, ctypes.c_void_p).value or 0
        except ctypes.ArgumentError:
            address = None
    if address is None or isinstance(address, bool) or not 0 <= address < 2**64:
        raise ArgumentTypeError(f"{what} must be an address or a ctypes pointer, not {pointer!r}")
    return <void*><uintptr_t>address
