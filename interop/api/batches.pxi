# Many copies in one call: reads and checks them all, then hands them to the writer.

from collections.abc import Iterable, Mapping, Set

from interop.routing.containers import container_of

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
    dsts, srcs = listed(dsts, "dsts"), listed(srcs, "srcs")
    if len(dsts) != len(srcs):
        raise ArgumentError(f"dsts has {len(dsts)} tensors but srcs has {len(srcs)}")
    if dst_index is None and src_index is None:
        write_pairs(dsts, srcs, stream, non_blocking, saturate)
    else:
        write_indexed(IndexedWrite(dst_index, src_index, axis, stream, non_blocking, saturate),
                      dsts, srcs, saturate)


cdef int write_pairs(list dsts, list srcs, object stream, bint non_blocking,
                     bint saturate) except -1:
    cdef list held = []
    cdef dict unclaimed = {}  # Capsules are consumed only once every pair has passed its checks.
    cdef Reader destinations = Reader(dsts, held, True), sources = Reader(srcs, held, False)
    cdef Writer writer = Writer(stream, non_blocking, saturate)
    cdef Tensor dst, src
    cdef Py_ssize_t i = 0
    try:
        for i in range(len(dsts)):
            dst = destinations.read(i, stream)
            src = sources.read(i, stream, dst, saturate)
            if (dst.flags | src.flags) & UNCLAIMED:
                unclaimed[i] = src, dst
            writer.add(dst, fitted(dst, src))
        for i in unclaimed:
            for operand in unclaimed[i]:
                claim(operand)
    except Exception as error:
        name_pair(error, i)
        raise
    try:
        writer.run()
    except Exception as error:
        name_pair(error, writer.position)
        raise
    return 0


cdef int write_indexed(IndexedWrite indexed, list dsts, list srcs, bint saturate) except -1:
    cdef Py_ssize_t i = 0
    try:
        for i in range(len(dsts)):
            add_indexed(indexed, dsts[i], srcs[i], saturate)
    except Exception as error:
        name_pair(error, i)
        raise
    indexed.run()
    return 0


cdef int add_indexed(IndexedWrite indexed, object dst, object src, bint saturate) except -1:
    if framework_of(dst) is None and container_of(dst) is not None:
        raise ArgumentTypeError(f"with an index, the destination is one tensor, not {a_type(dst)}; "
                                "for several, pass lists to copy_many")
    cdef Tensor destination = indexed.read_destination(source_for(dst), dst)
    indexed.add(destination,
                load(src, indexed.stream, destination.device, destination.dtype, saturate))
    return 0


def check_copy(Tensor dst not None, Tensor src not None):
    """Raise if `copy` would refuse these views, which their adapters have read."""
    fitted(dst, src)
    check_write(dst.buffer)


cdef list listed(object tensors, str name):
    if type(tensors) is not list and type(tensors) is not tuple:
        if framework_of(tensors) is not None:
            raise ArgumentTypeError(f"{name} is one tensor, not a list of them; use interop.copy")
        if isinstance(tensors, UNORDERED) or not isinstance(tensors, Iterable):
            raise ArgumentTypeError(
                f"{name} must be a list of tensors, not {a_type(tensors)}")
    return list(tensors)


@cython.final
cdef class Reader:
    """Reads one side's operands. Objects for each would cost more than copying a small block, so
    where their framework can, a run of them shares the buffer of its first."""

    cdef list operands  # An object is replaced by its Tensor, if that has a buffer to itself.
    cdef list held      # While their buffers are held, no thread can move the user's Tensors.
    cdef bint writes
    cdef Framework framework
    cdef Buffer first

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


# Refuses all that `copy` does, and returns the source in the destination's shape.
cdef inline Tensor fitted(Tensor dst, Tensor src):
    src = checked_source(dst, src)
    if (dst.flags | src.flags) & PACKED and dst.layout.size:
        check_repack(src, dst.dtype, dst.flags & PACKED)
    return src


cdef int name_pair(object error, Py_ssize_t i) except -1:
    locate(error, f"from srcs[{i}] to dsts[{i}]")
    return 0
