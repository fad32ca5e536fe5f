"""What a backend gets of `copy_many`."""

cimport cython

from interop.core.backend cimport Backend, backend_between, new_copy


@cython.final
cdef class Pairs:
    """Planned copies, with no Python object for each."""

    def __cinit__(self):
        self.written, self.read = [], []


def write_new(list dsts, list srcs, stream, bint non_blocking, bint saturate):
    """Fills new, unpacked tensors on one device from sources on one device, in one batch."""
    cdef Pairs pairs = Pairs.__new__(Pairs)
    cdef Tensor dst, src
    for dst, src in zip(dsts, srcs):
        add_pair(pairs, dst, src, saturate)
    pairs.batch.merge_neighbours()
    dst, src = dsts[0], srcs[0]
    cdef Backend backend = backend_between(dst.buffer.device, src.buffer.device)
    if not backend.run_batch(pairs, stream, non_blocking):
        copies = [new_copy(dst, src, stream, non_blocking, saturate)
                  for dst, src in zip(dsts, srcs)]
        for copy in copies:
            backend.check(copy)
        for copy in copies:
            backend.run(copy)
