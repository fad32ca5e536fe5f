# Lays many tensors side by side in one, with padding around the small ones, as batched copies.

cdef enum:
    # Padding is copied from a run of this many values, which is quicker than repeating one.
    PAD_RUN = 1024


@cython.final
cdef class Assembly:
    """The place of each part in a whole. Its user sets `whole`, and `pad` if it is ragged."""

    cdef Py_ssize_t count(self) noexcept:
        return len(self.parts) if self.spans is None else self.spans.layout.shape[0]

    # With `spans`, the view is good only until the next call.
    cdef Tensor item(self, Py_ssize_t i):
        if self.spans is None:
            return <Tensor>self.parts[i]
        if self.cursors is None:
            self.cursors = [held(each) for each in self.parts]
        cdef const int64_t* span = <int64_t*>self.spans.data + 3 * i
        cdef Tensor part = <Tensor>self.parts[span[0]], cursor = <Tensor>self.cursors[span[0]]
        cursor.data = part.data + span[1] * byte_stride(part, 0)
        cursor.layout.shape[0] = span[2]
        cursor.layout.size = span[2] and part.layout.size // part.layout.shape[0] * span[2]
        return cursor

    # Without a new axis, the size along the joined one is the total.
    cdef tuple largest_item(self):
        cdef tuple shape = as_tuple(self.shape.shape, self.shape.layout.ndim)
        return shape[:self.axis] + shape[self.axis + 1:] if self.new_axis else shape

    cdef int pad_items_to(self, list shape, int left_axis) except -1:
        cdef Py_ssize_t i
        cdef int k
        for k, largest in enumerate(self.largest_item()):
            if shape[k] < largest:
                for i in range(self.count()):
                    if self.item(i).layout.shape[k] > shape[k]:
                        raise LayoutError(
                            f"items[{i}] has shape {self.item(i).shape}, but pad_to is {shape[k]} "
                            f"along axis {k}; cut the item first, or raise pad_to")
            self.is_ragged |= shape[k] != largest
            self.shape.shape[k + (self.new_axis and k >= self.axis)] = shape[k]
        count_elements(&self.shape.layout, 1)
        self.left_axis, self.is_shaped = left_axis, True
        return 0

    # The assembly that fills `shard`, which is one region of the whole: a range for each axis.
    cdef Assembly cut(self, tuple region, Tensor shard):
        cdef Assembly other = self.with_parts([], shard)
        cdef Tensor part
        cdef int64_t start = 0, length
        cdef int64_t first = region[self.axis].start, end = region[self.axis].stop
        cdef list index = [slice(axis.start, axis.stop) for axis in region]
        cdef int left = self.left_axis
        if self.new_axis:
            del index[self.axis]
        if left >= 0:
            padded, wanted = self.largest_item()[left], index[left]
        for part in self.parts:
            length = 1 if self.new_axis else part.layout.shape[self.axis]
            if start < end and start + length > first:
                if not self.new_axis:
                    index[self.axis] = slice(max(first - start, 0), end - start)
                if left >= 0:
                    before = padded - part.layout.shape[left]
                    index[left] = slice(max(wanted.start - before, 0), max(wanted.stop - before, 0))
                other.parts.append(part[tuple(index)])
            start += length
        return other

    cdef Assembly with_parts(self, list parts, Tensor whole):
        cdef Assembly other = Assembly.__new__(Assembly)
        other.parts, other.whole = parts, whole
        other.new_axis, other.axis = self.new_axis, self.axis
        other.is_ragged, other.pad = self.is_ragged, self.pad
        other.left_axis, other.spans = self.left_axis, self.spans
        return other

    # The index of a part that begins at `start` along the axis.
    cdef tuple region_of(self, Py_ssize_t i, Py_ssize_t start):
        cdef list index = [slice(0, size) for size in (<Tensor>self.parts[i]).shape]
        if self.left_axis >= 0:
            padded = self.largest_item()[self.left_axis]
            index[self.left_axis] = slice(padded - index[self.left_axis].stop, padded)
        if self.new_axis:
            index.insert(self.axis, start)
        else:
            index[self.axis] = slice(start, start + index[self.axis].stop)
        return tuple(index)


cdef Assembly plan_assembly(list parts, bint new_axis, object axis, bint may_pad):
    cdef Assembly assembly = Assembly.__new__(Assembly)
    cdef const Layout* first = &(<Tensor>parts[0]).layout
    cdef const Layout* part
    cdef Layout* whole = draft_from(&assembly.shape, first)
    cdef int ndim = first.ndim + new_axis, k
    cdef Py_ssize_t i
    if ndim == 0:
        raise LayoutError("0-d tensors have no axis to be joined along; use stack")
    if not -ndim <= axis < ndim:
        raise LayoutError(f"axis {axis} is out of range for a result of {ndim} axes")
    assembly.parts, assembly.new_axis, assembly.axis = parts, new_axis, axis % ndim
    assembly.left_axis = -1
    cdef int summed = -1 if new_axis else assembly.axis
    for i in range(1, len(parts)):
        part = &(<Tensor>parts[i]).layout
        if part.ndim != first.ndim:
            raise mismatch(parts, i, "they must have the same number of axes")
        for k in range(first.ndim):
            if k == summed:
                if add_overflows(whole.shape[k], part.shape[k], whole.shape + k):
                    raise LayoutError(f"the items' sizes along axis {k} overflow 64 bits")
            elif part.shape[k] != first.shape[k]:
                if not may_pad:
                    raise mismatch(parts, i, "to pad them to one shape, pass pad= with the value "
                                             "to fill in")
                whole.shape[k] = max(whole.shape[k], part.shape[k])
                assembly.is_ragged = True
    if new_axis:
        append_axis(whole, 0, 0)
        for k in range(first.ndim, assembly.axis, -1):
            whole.shape[k] = whole.shape[k - 1]
        whole.shape[assembly.axis] = len(parts)
    count_elements(whole, 1)
    return assembly


# The items go along a new first axis. The caller has checked that each lies within its part.
cdef Assembly plan_spans(list parts, Tensor spans):
    cdef Assembly assembly = plan_assembly(parts, True, 0, True)
    cdef int64_t i, longest = 0
    for i in range(spans.layout.shape[0]):
        longest = max(longest, (<int64_t*>spans.data)[3 * i + 2])
    assembly.spans, assembly.is_ragged = spans, True
    assembly.shape.shape[0], assembly.shape.shape[1] = spans.layout.shape[0], longest
    count_elements(&assembly.shape.layout, 1)
    return assembly


cdef object mismatch(list parts, Py_ssize_t i, str remedy):
    return LayoutError(
        f"items[{i}] has shape {parts[i].shape}, but items[0] has {parts[0].shape}; {remedy}")


# Writes every whole. The caller has checked the casts. `stream_for(to, origin)` gives the stream
# for copies between two devices.
cdef int assemble(list assemblies, object stream_for, bint may_overlap) except -1:
    cdef Assembly assembly
    cdef list packings = []
    may_overlap = may_overlap and set_sources_apart(assemblies, stream_for)
    cdef Writer writer = Writer(may_overlap=may_overlap)
    writer.stream_for = stream_for
    for assembly in assemblies:
        if assembly.whole.layout.size:
            assembly = without_packing(assembly, stream_for, packings)
            add_parts(writer, assembly)
            if assembly.is_ragged:
                add_padding(writer, assembly)
    writer.run()
    for copy in packings:
        overwrite(copy)
    return 0


# Replaces each part that a write could reach with a copy. True if wholes may meet each other.
cdef bint set_sources_apart(list assemblies, object stream_for) except -1:
    cdef Assembly assembly
    cdef Tensor part
    cdef list wholes = [assembly.whole for assembly in assemblies]
    cdef list overlaps = find_overlaps(
        wholes, [part for assembly in assemblies for part in assembly.parts])
    cdef Py_ssize_t i, k = len(wholes)
    for assembly in assemblies:
        for i, part in enumerate(assembly.parts):
            if overlaps[k + i]:
                device = part.buffer.device
                assembly.parts[i] = duplicate(
                    part, scratch_dtype(part, assembly.whole.dtype), device,
                    part.flags & PACKED, stream_for(device, device), False, False)
        assembly.cursors = None
        k += len(assembly.parts)
    return True in overlaps[:len(wholes)]


# Parts may share a byte of a packed whole, so unless each has bytes of its own, they go into a
# temporary with a value to each byte. The copy that packs that is added to `packings`.
cdef Assembly without_packing(Assembly assembly, object stream_for, list packings):
    cdef Tensor whole = assembly.whole, part
    if not whole.flags & PACKED:
        return assembly
    cdef Assembly other
    cdef bint as_they_are = assembly.axis == 0 and not assembly.is_ragged
    for part in assembly.parts:
        as_they_are &= (part.dtype is whole.dtype and is_whole_packed_bytes(part)
                        and not part.flags & LAZY)
    if as_they_are:
        other = plan_assembly([as_bytes(part) for part in assembly.parts], False, 0, False)
        other.whole = as_bytes(whole)
        return other
    device = whole.buffer.device
    stream = stream_for(device, device)
    other = assembly.with_parts(assembly.parts,
                                allocate_tensor(&whole.layout, whole.dtype, device, False, stream))
    check_repack(other.whole, whole.dtype, True)
    packings.append(new_copy(whole, other.whole, stream, False, False))
    return other


cdef int add_parts(Writer writer, Assembly assembly) except -1:
    cdef Tensor part, slot = first_slot(assembly), place = held(slot)
    cdef int64_t step = byte_stride(assembly.whole, assembly.axis)
    cdef Py_ssize_t i
    cdef int k
    for i in range(assembly.count()):
        part = assembly.item(i)
        if part.layout.size:
            place.data = slot.data + padding_before(assembly, slot, part)
            for k in range(part.layout.ndim):
                place.layout.shape[k] = part.layout.shape[k]
            place.layout.size = part.layout.size
            check_repack(part, place.dtype, False)
            writer.add(place, part)
        slot.data += step if assembly.new_axis else step * part.layout.shape[assembly.axis]
    return 0


# In bytes, from the start of the slot.
cdef inline int64_t padding_before(Assembly assembly, Tensor slot, Tensor part) noexcept:
    cdef int k = assembly.left_axis
    return 0 if k < 0 else (slot.layout.shape[k] - part.layout.shape[k]) * byte_stride(slot, k)


# A slot's padding is one block for each axis: beside the part along that axis, within the part
# along those before it, and the whole slot along those after it.
cdef int add_padding(Writer writer, Assembly assembly) except -1:
    cdef Tensor part, slot = first_slot(assembly), gap = held(slot)
    cdef Tensor run = pad_run(assembly, writer.stream_for)
    cdef Tensor values = new_view(run, run.data, run.dtype, &slot.layout, 0)
    cdef int64_t step = byte_stride(assembly.whole, assembly.axis)
    cdef int ndim = slot.layout.ndim, k, j
    cdef Py_ssize_t i
    for i in range(assembly.count()):
        part = assembly.item(i)
        if not assembly.new_axis:
            slot.layout.shape[assembly.axis] = part.layout.shape[assembly.axis]
        for k in range(ndim):
            gap.data = slot.data
            if k != assembly.left_axis:
                gap.data += part.layout.shape[k] * byte_stride(slot, k)
            if k > assembly.left_axis:
                gap.data += padding_before(assembly, slot, part)
            gap.layout.size = 1
            for j in reversed(range(ndim)):
                gap.layout.shape[j] = values.layout.shape[j] = (
                    part.layout.shape[j] if j < k else slot.layout.shape[j] if j > k
                    else slot.layout.shape[j] - part.layout.shape[j])
                values.layout.strides[j] = gap.layout.size
                gap.layout.size *= gap.layout.shape[j]
                if gap.layout.size > run.layout.size:
                    values.layout.strides[j] = 0
            values.layout.size = gap.layout.size
            if gap.layout.size:
                writer.add(gap, values)
        slot.data += step if assembly.new_axis else step * part.layout.shape[assembly.axis]
    return 0


# On a GPU it is a single value, so that no padding crosses PCIe.
cdef Tensor pad_run(Assembly assembly, object stream_for):
    cdef Tensor pad = assembly.pad
    cdef Device device = assembly.whole.buffer.device
    cdef int64_t count = min(<int64_t>PAD_RUN, assembly.whole.layout.size), stride = 1
    cdef Layout layout = Layout(1, count, &count, &stride)
    if is_host_visible(device):
        return duplicate(broadcast(pad, &layout), pad.dtype, CPU, False, None, False, False)
    return duplicate(pad, pad.dtype, device, False, stream_for(device, CPU), False, False)


# A view at the start of the whole, with a part's axes and the largest part's sizes.
cdef Tensor first_slot(Assembly assembly):
    cdef Tensor whole = assembly.whole
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef int k
    for k in range(whole.layout.ndim):
        if k != assembly.axis or not assembly.new_axis:
            append_axis(layout, whole.layout.shape[k], whole.layout.strides[k])
    return new_view(whole, whole.data, whole.dtype, layout, whole.flags)


cdef inline int64_t byte_stride(Tensor tensor, int axis) noexcept:
    cdef int unit = 1 if tensor.flags & BYTE_STRIDES else tensor.dtype.itemsize
    return tensor.layout.strides[axis] * unit
