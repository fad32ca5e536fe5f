"""Many copies in one call: checks them all, then hands each backend its independent pairs."""

from collections.abc import Iterable, Mapping, Set

cimport cython
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.api.functions cimport add_indexed, load
from interop.api.indexing cimport IndexedWrite
from interop.copying.batching cimport Pairs, add_pair, find_conflicts
from interop.copying.checks cimport check_repack, checked_source, is_whole_packed_bytes
from interop.copying.writing cimport write, write_all
from interop.core.backend cimport Backend, Copy, backend_between, backend_of, check_stream, new_copy
from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.tensor cimport LAZY, PACKED, SCALED, UNCLAIMED, Tensor, live
from interop.core.views cimport as_bytes
from interop.dlpack.importing cimport claim
from interop.routing.framework cimport (
    Framework,
    begin_write,
    check_write,
    framework_of,
    note_write,
    source_for,
)

from interop.errors import ArgumentError, ArgumentTypeError, locate

cdef tuple UNORDERED = (Set, Mapping)


def copy_many(dsts, srcs, *, dst_index=None, src_index=None, axis=0, stream=None,
              bint non_blocking=False, bint saturate=False):
    """Write each of `srcs` into its partner in `dsts`, in one pass or one kernel launch.

    The result is that of `copy` on each pair in turn: pairs that share memory keep their order.

    Parameters
    ----------
    dsts, srcs : iterable of tensor
        Equally many, of any frameworks, strides, dtypes and devices.
    dst_index, src_index, axis : optional
        As for `copy`. They apply to every pair.
    stream, non_blocking, saturate : optional
        As for `copy`.

    Raises
    ------
    ArgumentError
        If the two differ in length.
    InteropError
        What `copy` would raise for a pair, which the message names. Nothing has been written.

    Examples
    --------
    >>> keys, values = torch.zeros(2), torch.zeros(2)
    >>> interop.copy_many([keys, values], [np.ones(2), np.arange(2)])
    >>> keys, values
    (tensor([1., 1.]), tensor([0., 1.]))
    """
    check_stream(stream)
    cdef Call call = Call.__new__(Call)
    call.dsts, call.srcs = listed(dsts, "dsts"), listed(srcs, "srcs")
    call.stream, call.non_blocking, call.saturate = stream, non_blocking, saturate
    if len(call.dsts) != len(call.srcs):
        raise ArgumentError(f"dsts has {len(call.dsts)} tensors but srcs has {len(call.srcs)}")
    if dst_index is not None or src_index is not None:
        call.write_indexed(IndexedWrite(dst_index, src_index, axis, stream, non_blocking, saturate))
    elif call.dsts and not call.write_as_one():
        call.write_in_steps()


def check_copy(Tensor dst not None, Tensor src not None):
    """Raise if `copy` would refuse these views, which their adapters have read."""
    fitted(dst, src)
    check_write(dst.buffer)


def write_through(list dsts, fill, *arguments):
    """Call a function that fills checked destinations by itself, and tell their frameworks."""
    cdef Tensor dst
    for dst in dsts:
        claim(dst)
        begin_write(dst.buffer)
    fill(*arguments)
    for dst in dsts:
        note_write(dst.buffer)


cdef list listed(object tensors, str name):
    if type(tensors) is not list and type(tensors) is not tuple:
        if framework_of(tensors) is not None:
            raise ArgumentTypeError(f"{name} is one tensor, not a list of them; use interop.copy")
        if isinstance(tensors, UNORDERED) or not isinstance(tensors, Iterable):
            raise ArgumentTypeError(
                f"{name} must be a list of tensors, not a {type(tensors).__name__}")
    return list(tensors)


@cython.final
cdef class Reader:
    """Reads one side's operands. Objects for each would cost more than copying a small block, so
    where their framework can, a run of them shares the buffer of its first."""

    def __cinit__(self, list operands, list held, bint writes):
        self.operands, self.held, self.writes = operands, held, writes

    # A source's partner says where its values are bound, and what type a Python number must fit.
    cdef Tensor read(self, Py_ssize_t i, object stream, Tensor partner=None, bint saturate=False):
        cdef Tensor tensor
        obj = self.operands[i]
        if type(obj) is Tensor:
            self.held.append(live(<Tensor>obj).buffer)
            return self.checked(obj)
        cdef Framework framework = framework_of(obj)
        if framework is self.framework and framework is not None:
            tensor = framework.read_another(obj, self.first, self.writes)
            if tensor is not None:
                return tensor
        tensor = (source_for(obj).read_destination(obj, stream) if self.writes
                  else load(obj, stream) if partner is None
                  else load(obj, stream, partner.device, partner.dtype, saturate))
        self.framework, self.first = framework, tensor.buffer
        self.operands[i] = tensor
        return self.checked(tensor)

    cdef Tensor checked(self, Tensor tensor):
        if self.writes:
            check_write(tensor.buffer)
        return tensor


@cython.final
@cython.internal
cdef class Call:
    cdef list dsts, srcs, held
    cdef object stream
    cdef bint non_blocking, saturate, has_scaled

    # The usual case: plain copies between the same two devices. Otherwise this only checks.
    cdef bint write_as_one(self) except -1:
        self.held = []
        cdef Reader destinations = Reader(self.dsts, self.held, True)
        cdef Reader sources = Reader(self.srcs, self.held, False)
        cdef Pairs pairs = Pairs.__new__(Pairs)
        cdef list unclaimed = []
        cdef Tensor dst, src, first_dst = None, first_src = None
        cdef bint uniform = True
        cdef Py_ssize_t i = 0
        pairs.batch.reserve(len(self.dsts))
        try:
            for i in range(len(self.dsts)):
                dst = destinations.read(i, self.stream)
                src = sources.read(i, self.stream, dst, self.saturate)
                if (dst.flags | src.flags) & UNCLAIMED:
                    unclaimed.append(i)
                src = fitted(dst, src)
                self.has_scaled |= src.flags & SCALED != 0
                if i == 0:
                    first_dst, first_src = dst, src
                uniform = (uniform and is_one_plan(dst, src)
                           and dst.buffer.device is first_dst.buffer.device
                           and src.buffer.device is first_src.buffer.device)
                if uniform:
                    add_fitted(pairs, dst, src, self.saturate)
            for i in unclaimed:
                for operand in (self.srcs[i], self.dsts[i]):
                    if type(operand) is Tensor:
                        claim(<Tensor>operand)
        except Exception as error:
            name_pair(error, i)
            raise
        return uniform and self.write_around_conflicts(pairs, first_dst.buffer.device,
                                                       first_src.buffer.device)

    # Pairs with conflicts go one by one. Nothing depends on the others, so they go together.
    cdef bint write_around_conflicts(self, Pairs pairs, Device to, Device origin) except -1:
        cdef vector[cpp_bool] conflicts = find_conflicts(pairs.batch)
        cdef vector[Py_ssize_t] alone
        cdef Py_ssize_t i
        for i in range(len(self.dsts)):
            if conflicts[i]:
                alone.push_back(i)
                self.checked_copy(i)
        pairs.batch.remove(conflicts)
        if not pairs.batch.items().empty() and not self.write_together(pairs, to, origin):
            return False
        for i in alone:
            self.write_alone(i)
        return True

    # Its views are made again when they are needed, since a million of them would be large.
    cdef Copy copy_of(self, Py_ssize_t i):
        cdef Tensor dst = load(self.dsts[i], self.stream)
        return new_copy(dst, fitted(dst, load(self.srcs[i], self.stream)), self.stream,
                        self.non_blocking, self.saturate)

    cdef Copy checked_copy(self, Py_ssize_t i):
        cdef Copy copy
        try:
            copy = self.copy_of(i)
            backend_of(copy).check(copy)
        except Exception as error:
            name_pair(error, i)
            raise
        return copy

    cdef int write_indexed(self, IndexedWrite indexed) except -1:
        cdef Py_ssize_t i = 0
        try:
            for i in range(len(self.dsts)):
                add_indexed(indexed, self.dsts[i], self.srcs[i], self.saturate)
        except Exception as error:
            name_pair(error, i)
            raise
        indexed.run()
        return 0

    cdef int write_in_steps(self) except -1:
        cdef list routes = []  # Each pair's two devices, or None if it is not one plan.
        cdef dict known = {}
        cdef Py_ssize_t i, start = 0
        cdef Copy copy
        if self.has_scaled:
            return self.write_with_scales([self.checked_copy(i) for i in range(len(self.dsts))])
        for i in range(len(self.dsts)):
            copy = self.checked_copy(i)
            devices = copy.dst.buffer.device, copy.src.buffer.device
            routes.append(known.setdefault(devices, devices) if is_one_plan(copy.dst, copy.src)
                          else None)
        for i in range(len(routes)):
            if routes[i] is None:
                self.write_range(start, i, routes)
                self.write_alone(i)
                start = i + 1
        return self.write_range(start, len(routes), routes)

    cdef int write_with_scales(self, list copies) except -1:
        cdef Copy copy
        for copy in copies:
            begin_write(copy.dst.buffer)
        write_all(copies)
        for copy in copies:
            note_write(copy.dst.buffer)
        return 0

    # As `write_around_conflicts`, with a batch for each route.
    cdef int write_range(self, Py_ssize_t start, Py_ssize_t end, list routes) except -1:
        cdef vector[cpp_bool] conflicts = find_conflicts(self.planned(range(start, end)).batch)
        cdef dict groups = {}
        cdef Py_ssize_t i
        for i in range(start, end):
            if conflicts[i - start]:
                self.write_alone(i)
            else:
                groups.setdefault(routes[i], []).append(i)
        for (to, origin), group in groups.items():
            if not self.write_together(self.planned(group), to, origin):
                for i in group:
                    self.write_alone(i)
        return 0

    cdef Pairs planned(self, object indices):
        cdef Reader destinations = Reader(self.dsts, self.held, True)
        cdef Reader sources = Reader(self.srcs, self.held, False)
        cdef Pairs pairs = Pairs.__new__(Pairs)
        cdef Tensor dst
        for i in indices:
            dst = destinations.read(i, self.stream)
            add_fitted(pairs, dst, fitted(dst, sources.read(i, self.stream, dst, self.saturate)),
                       self.saturate)
        return pairs

    cdef bint write_together(self, Pairs pairs, Device to, Device origin) except -1:
        pairs.batch.merge_neighbours()
        cdef Backend backend = backend_between(to, origin)
        for buffer in pairs.written:
            begin_write(<Buffer>buffer)
        if not backend.run_batch(pairs, self.stream, self.non_blocking):
            return False
        for buffer in pairs.written:
            note_write(<Buffer>buffer)
        return True

    cdef int write_alone(self, Py_ssize_t i) except -1:
        cdef Copy copy = self.copy_of(i)
        begin_write(copy.dst.buffer)
        write(copy)
        return note_write(copy.dst.buffer)


# Refuses all that `copy` does, and returns the source in the destination's shape.
cdef inline Tensor fitted(Tensor dst, Tensor src):
    src = checked_source(dst, src)
    if (dst.flags | src.flags) & PACKED and dst.layout.size:
        check_repack(src, dst.dtype, dst.flags & PACKED)
    return src


# Whether the copy is a single plan, with no packing, no scale, no temporary and no objects.
cdef inline bint is_one_plan(Tensor dst, Tensor src) noexcept:
    if not (dst.flags | src.flags) & PACKED:
        return not (dst.flags & LAZY or dst.dtype.is_object or src.flags & SCALED)
    return (dst.dtype is src.dtype and dst.flags & PACKED and not (dst.flags | src.flags) & LAZY
            and is_whole_packed_bytes(src))


cdef inline int add_fitted(Pairs pairs, Tensor dst, Tensor src, bint saturate) except -1:
    if dst.flags & PACKED:
        return add_pair(pairs, as_bytes(dst), as_bytes(src))
    return add_pair(pairs, dst, src, saturate)


cdef int name_pair(object error, Py_ssize_t i) except -1:
    locate(error, f"from srcs[{i}] to dsts[{i}]")
    return 0
