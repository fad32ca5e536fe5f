"""Holds a lock so that Ctrl-C cannot leave it held."""

cimport cython


# Python 3.14 can raise KeyboardInterrupt between `__enter__` and the block, and then skips
# `__exit__` (python/cpython#148874). It does drop this object, which releases the lock instead.
# Plain `with lock:` will do again once 3.14 is no longer supported.
@cython.final
cdef class holding:
    """Use `with holding(lock):` in place of `with lock:`. It takes a condition too."""

    cdef object lock
    cdef bint is_held

    def __init__(self, lock):
        self.lock = lock

    def __enter__(self):
        self.lock.acquire()
        self.is_held = True

    def __exit__(self, kind, error, traceback):
        self.is_held = False
        self.lock.release()

    def __del__(self):
        if self.is_held:
            self.lock.release()
