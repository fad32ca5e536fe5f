# Makes the tensors of `stack` and `concat`: read each leaf, reserve its result, write, deliver.

from interop.api.chunks import split_at_chunks
from interop.routing import placing
from interop.routing.trees import locate_at, name_of


@cython.final
cdef class Output:
    """One tensor of the result."""

    cdef Column column
    cdef Tensor destination  # A view of this leaf of `out=`, or None.
    cdef object result       # That leaf, or a Pending, or PendingShards.
    cdef object path
    cdef list assemblies     # They say how to fill it.
    cdef list tracked        # Each item that needs a gradient, with its index in the result.

    @property
    def source_dtype(self):
        return self.column.leading_part().dtype


@cython.final
cdef class Joiner:
    """One call. `read` each leaf, then `prepare` each, then `finish`, which alone writes.

    `request` says where new results go. Without `has_target`, the first tensor that is read
    chooses the framework. `choose_device` is the function in `device=`, if there is one.
    """

    cdef readonly Request casts  # It has `dtype=`, which is applied before a result is reserved.
    cdef Request request
    cdef bint new_axis, has_out, has_target
    cdef int64_t axis
    cdef object choose_device
    cdef list outputs

    def __init__(self, bint new_axis, axis, Request request not None, dtype, choose_device,
                 bint in_tree, bint has_target, bint has_out):
        self.new_axis, self.axis = new_axis, as_int64(axis, "axis")
        self.request, self.choose_device = request, choose_device
        self.has_target, self.has_out, self.outputs = has_target, has_out, []
        self.casts = new_request(tensors, dtype, None, None, None)
        self.casts.in_tree = in_tree

    def choose_target(self, tensor):
        """The results' framework, which is that of `tensor` if none has been chosen yet."""
        if not self.has_target:
            self.request.target, self.has_target = framework_of(tensor).target_like(tensor), True
        return self.request.target

    def read(self, list values not None, pad, bint is_shaped, out):
        cdef Output output = self.new_output(out)
        cdef Device device = output.destination.device if self.has_out else self.request.device
        cdef DType hint = output.destination.dtype if self.has_out else self.casts.dtype
        output.column = read_column(values, self.new_axis, self.axis,
                                    not is_shaped and self.may_gather(device), hint, pad)
        if output.column.first >= 0:
            self.choose_target(values[output.column.first])
        return output

    def read_rows(self, list values not None, Tensor spans not None, out):
        """In place of `read`, for items that lie within `values`, where `spans` says."""
        cdef Output output = self.new_output(out)
        output.column = read_spans(values, spans)
        return output

    cdef Output new_output(self, object out):
        cdef Output output = Output.__new__(Output)
        if self.has_out:
            try:
                output.destination = held(source_for(out).read_destination(out, None))
            except Exception as error:
                locate(error, "out")
                raise
            output.result = out
        self.outputs.append(output)
        return output

    # Only for a result on the host. The CPU gathers at once, where a GPU would read a pinned item
    # after any download into it.
    cdef bint may_gather(self, Device device) noexcept:
        if device is not None:
            return not device.has_streams
        return (self.choose_device is None and self.request.device_given is None
                and self.request.target.accepts.devices & ON_CPU)

    def prepare(self, Output output not None, pad, shaping, allocate, path):
        """Lays the items out, makes every check that is left, and finds the result's memory."""
        cdef Column column = output.column
        cdef Assembly assembly = self.lay_out(column, pad is not None)
        if shaping is not None and column.form in (ONE_PER_ITEM, SPANS):
            shaped = shaping.apply(assembly.largest_item(), -1 if self.new_axis else assembly.axis)
            if shaped is not None:
                assembly.pad_items_to(shaped[1], shaped[0] if shaping.is_left else -1)
        cdef DType dtype = (output.destination.dtype if self.has_out
                            else common_dtype(column, self.casts, self.request.target))
        check_items(column, dtype, None if self.has_out else self.request.target)
        if assembly.is_ragged:
            assembly.pad = pad_value(pad, dtype)
        if self.has_out:
            check_out(output, assembly)
            output.assemblies = assemblies_for(column, assembly, output.destination)
        else:
            self.reserve(output, assembly, dtype, allocate, path)

    cdef Assembly lay_out(self, Column column, bint may_pad):
        if column.form == ONE_PER_ITEM:
            return plan_assembly(column.parts, self.new_axis, self.axis, may_pad)
        if column.form == SPANS:
            return plan_spans(column.parts, column.spans)
        # Single numbers make a vector. In a tree, the axis is meant for the other leaves.
        axis = 0 if column.form == GATHERED or self.casts.in_tree else self.axis
        return plan_assembly(column.parts, False, axis, False)

    cdef int reserve(self, Output output, Assembly assembly, DType dtype, object allocate,
                     object path) except -1:
        cdef Column column = output.column
        cdef Request request = self.request
        cdef Tensor first = column.leading_part()
        cdef TensorMeta meta = new_meta(&assembly.shape.layout, dtype, first.device,
                                        first.flags & PACKED and dtype is first.dtype)
        cdef Pending pending
        output.path = path
        if dtype.bits == 64 and names_dtype(self.casts, dtype):
            request.target.check(meta, dtype, CPU)  # `request` would let the target narrow it.
        if self.choose_device is not None:
            request = request.on(self.choose_device(name_of(path), meta.zeros()))
        if dtype.kind == "bool" and request.target.accepts.readonly != HONOURED:
            normalise_bools(column, request.target)
        output.tracked = tracked_items(column, assembly, request.target)
        if request.has_placement:
            if output.tracked:
                request.target.autograd.refuse_to_cut_gradient()
            column.combine_chunks()
            output.result = placing.reserve(request, meta)
            output.assemblies = [assembly.cut(region, shard.result)
                                 for region, shard in output.result.regions.items()]
            return 0
        # The result takes no single item's gradient: `finish` connects it to all of them.
        is_model = column.first >= 0 and not first.flags & NEEDS_GRAD
        output.result = pending = reserve_result(
            request, meta, column.values[column.first] if is_model else None, allocate)
        output.assemblies = assemblies_for(column, assembly, pending.result)
        return 0

    def finish(self):
        """Writes everything. Returns the results, in the order in which their leaves were read."""
        cdef Output output
        cdef Tensor part
        cdef list assemblies = []
        for output in self.outputs:
            assemblies += output.assemblies
            for part in output.column.parts:
                if part.flags & UNCLAIMED:
                    claim(part)
            if self.has_out:
                claim(output.destination)
        assemble(assemblies, self.stream_for, self.has_out)
        return [self.deliver(output) for output in self.outputs]

    def stream_for(self, Device to, Device origin):
        if self.has_out or (to is CPU and origin is CPU):
            return None
        return self.request.target.stream_for_copy(to, origin)

    cdef object deliver(self, Output output):
        if self.has_out:
            return output.result
        try:
            result = output.result.deliver(self.request)
        except Exception as error:
            locate_at(error, output.path)
            raise
        if not output.tracked:
            return result
        return self.request.target.autograd.link_parts(result, output.tracked)


# One assembly fills the whole, unless some items are stored in chunks.
cdef list assemblies_for(Column column, Assembly assembly, Tensor whole):
    assembly.whole = whole
    if not column.chunks:
        return [assembly]
    splits = split_at_chunks(assembly.parts, column.chunks, whole, axis=assembly.axis,
                             new_axis=assembly.new_axis, is_shaped=assembly.is_shaped)
    if splits is None:
        column.combine_chunks()
        return [assembly]
    return [assembly.with_parts(split.parts, split.whole) for split in splits]


# The tensors of this framework that autograd is following, each with its index in the result.
cdef list tracked_items(Column column, Assembly assembly, Framework framework):
    cdef list tracked = []
    cdef Tensor part
    cdef Py_ssize_t i, start = 0
    for i in range(len(column.parts)):
        part = <Tensor>column.parts[i]
        if (part.flags & NEEDS_GRAD and framework_of(column.values[i]) is framework
                and framework.autograd.is_tracked(column.values[i])):
            tracked.append((column.values[i], assembly.region_of(i, start)))
        start += 1 if assembly.new_axis else part.layout.shape[assembly.axis]
    return tracked


cdef int check_out(Output output, Assembly assembly) except -1:
    cdef Tensor whole = output.destination
    cdef const Layout* shape = &assembly.shape.layout
    if not same_shape(&whole.layout, shape):
        raise LayoutError(f"out has shape {whole.shape}, but the result has "
                          f"{as_tuple(shape.shape, shape.ndim)}")
    checked_source(whole, whole)
    check_write(whole.buffer)
    if tracked_items(output.column, assembly, framework_of(output.result)):
        raise ReadOnlyError("gradients cannot flow through out=, and an item requires grad; call "
                            "this without out=, or under torch.no_grad()")
    return 0
