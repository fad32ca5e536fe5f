# `copy`, which chooses between one pair, an indexed write, shards and two trees.

from interop.routing.containers import container_of
from interop.routing.placing import local_pieces, pairs_between


def copy(dst, src, *, dst_index=None, src_index=None, axis=0, bint strict=True, stream=None,
         bint non_blocking=False, bint saturate=False):
    """Write `src` into `dst`, whatever their frameworks, strides, dtypes and devices.

    The two may overlap. Everything is checked before the first byte is written.

    Parameters
    ----------
    dst : tensor or tree
    src : tensor, number, nested lists or tree
        It broadcasts to `dst`. Between two trees, such as a `state_dict` and a checkpoint, leaves
        are matched by their keys joined with dots, and must have equal shapes. Plain values, such
        as a step count, are replaced in their containers.
    dst_index, src_index : list or tensor of integers, optional
        Do `dst[dst_index] = src[src_index]`. Where `dst_index` repeats, the last wins. A tuple
        of several indices is refused.
    axis : int
        The axis that the indices run along.
    strict : bool
        Between trees, whether a leaf with no partner, or that cannot be filled, is an error.
    stream, non_blocking, saturate : optional
        As for `convert`.

    Returns
    -------
    None or named tuple
        Between trees with `strict=False`, the names that had no partner: `missing` from `src`, and
        `unexpected` in it.

    Raises
    ------
    ReadOnlyError
        If `dst` may not be written.
    LayoutError
        If `src` does not broadcast to it.
    DTypeError
        If there is no such cast.
    IndexingError
        If an index is out of range.
    MismatchError
        If two trees differ in their names or shapes, or have no name in common, or if tied
        destinations have different sources.

    Examples
    --------
    >>> cache = torch.zeros(3, 2)
    >>> interop.copy(cache, np.array([[1, 2], [3, 4]]), dst_index=[2, 0])
    >>> cache.tolist()
    [[3.0, 4.0], [0.0, 0.0], [1.0, 2.0]]
    >>> interop.copy(torch.nn.Linear(2, 3).state_dict(), {"weight": cache}, strict=False)
    Unmatched(missing=['bias'], unexpected=[])
    """
    if dst_index is not None or src_index is not None:
        check_stream(stream)
        indexed = IndexedWrite(dst_index, src_index, axis, stream, non_blocking, saturate)
        add_indexed(indexed, dst, src, saturate)
        indexed.run()
        return
    if stream is None and copy_small_array(dst, src, saturate):
        return
    check_stream(stream)
    cdef Framework writes = framework_of(dst), reads = framework_of(src)
    if writes is None and container_of(dst) is not None:
        from interop.api.tree_copy import copy_trees  # It needs all of the compiled modules.
        return copy_trees(dst, src, strict, stream, non_blocking, saturate)
    if is_sharded(writes, dst) or is_sharded(reads, src):
        return copy_shards(dst, src, stream, non_blocking, saturate)
    if writes is None:
        writes = source_for(dst)
    cdef Tensor destination = writes.read_destination(dst, stream)
    cdef Buffer written = destination.buffer
    cdef Tensor source = load_local(reads, src, stream, destination.device, destination.dtype,
                                    saturate)
    cdef Buffer _read = source.buffer  # While these are held, no thread can move either tensor.
    cdef Tensor fitted = checked_source(destination, source)
    check_write(written)
    claim(source)
    claim(destination)
    overwrite(new_copy(destination, fitted, stream, non_blocking, saturate))


cdef object copy_shards(object dst, object src, object stream, bint non_blocking, bint saturate):
    cdef Framework writes = source_for(dst), reads = framework_of(src)
    written = writes.shards_of(dst)
    if written is None:
        written = writes.read_destination(dst, stream)
    read = None if reads is None else reads.shards_of(src)
    if read is None:
        read = load_local(reads, src, stream, None, local_pieces(written)[0].view.dtype, saturate)
    if read.shape != written.shape:
        read = (read if type(read) is Tensor else load(src, stream)).broadcast_to(written.shape)
    pairs = pairs_between(written, read, stream)
    cdef Writer writer = Writer(stream, non_blocking, saturate)
    for destination, source in pairs:
        check_write((<Tensor>destination).buffer)
        writer.add(destination, checked_source(destination, source))
        claim(source)
        claim(destination)
    if type(written) is not Tensor:
        written.begin_write()
    writer.run()
