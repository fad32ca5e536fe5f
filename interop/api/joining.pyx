"""The leaves of `stack` and `concat`: reads each one's items, checks them, and makes its result."""

from collections.abc import Iterable, Mapping, Set
from itertools import accumulate

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t

import numpy as np

from interop.api.batches cimport Reader
from interop.api.literals cimport from_literal
from interop.copying.assembly cimport Assembly, assemble, plan_assembly
from interop.copying.writer cimport check_write
from interop.copying.checks cimport as_true_bools, check_cast, checked_source
from interop.copying.writing cimport duplicate, write
from interop.core.allocator cimport as_allocator
from interop.core.backend cimport new_copy
from interop.core.creation cimport allocate_tensor
from interop.core.device cimport CPU, Device
from interop.core.dtype cimport DType, as_dtype
from interop.core.layout cimport (
    MAX_AXES,
    Draft,
    Layout,
    append_axis,
    as_int64,
    as_tuple,
    parse_dense,
    same_shape,
    start_draft,
)
from interop.core.tensor cimport (
    COPIED,
    NEEDS_GRAD,
    PACKED,
    READONLY,
    UNCLAIMED,
    UNWRITABLE,
    Tensor,
    held,
    new_view,
    over_memory,
)
from interop.core.views cimport as_bytes, permute, reshape
from interop.dlpack.importing cimport claim
from interop.routing.framework cimport (
    HONOURED,
    ON_CPU,
    Framework,
    framework_of,
    source_for,
    target_named,
    tensors,
)
from interop.routing.request cimport Request, new_request
from interop.routing.router cimport Deferred

from interop.api.functions import refuse_any_tracked
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    DTypeError,
    LayoutError,
    ReadOnlyError,
    UnsupportedSourceError,
    locate,
)
from interop.routing import router
from interop.routing.placing import placement_for, share_out, target_for
from interop.routing.request import is_placement
from interop.routing.trees import name_of

cdef tuple NO_ITEMS = (Set, Mapping, str)

cdef enum:
    # Tensors up to these sizes, each and in all, are gathered as they are read, within the cache.
    LARGEST_GATHERED = 2 << 10
    MOST_GATHERED = 4 << 20
    VIEW_BYTES = 256  # Any number of smaller ones are gathered, since their views would take more.
    SHORTEST_BAND = 1024  # In rows, on average.

cdef DType boolean = as_dtype("bool")
cdef DType int64 = as_dtype("int64"), float64 = as_dtype("float64")
cdef tuple NUMBERS = (int, float, complex, np.number, np.bool_), TEXTS = (str, bytes)
cdef dict PLAIN_NUMBERS = {int: int64, float: float64, bool: boolean}
cdef tuple KINDS = ("bool", "integer", "float", "complex")  # Each holds those before it.
cdef dict NARROWER = {
    int64: as_dtype("int32"), float64: as_dtype("float32"),
    as_dtype("complex128"): as_dtype("complex64")}
cdef int64_t[2] ZERO = [0, 0]  # Of any type.


def listed_items(items):
    if type(items) is not list and type(items) is not tuple and (
            framework_of(items) is not None or isinstance(items, NO_ITEMS)
            or not isinstance(items, Iterable)):
        raise ArgumentTypeError(
            f"items must be a list of tensors or of trees, not a {type(items).__name__}")
    items = list(items)
    if not items:
        raise ArgumentError("there are no items, so the result's shape is unknown")
    return items


def is_plain_list(node):
    """Whether it is a list, perhaps nested or empty, that starts with only numbers or only text."""
    row = first_row(node)
    return row is not None and (are_all(row, NUMBERS) or are_all(row, TEXTS))


cdef list first_row(object node):
    if type(node) is not list:
        return None
    for _ in range(MAX_AXES):
        if not node or type(node[0]) is not list:
            break
        node = node[0]
    return node


cdef bint are_all(list values, tuple types) except -1:
    for value in values:
        if not isinstance(value, types):
            return False
    return True


def holds_numbers(list column not None):
    """Whether leaves make a tensor: one is a tensor or has numbers, or all are empty lists."""
    cdef list row
    cdef bint all_empty = True
    for value in column:
        row = first_row(value)
        if type(value) is str:
            all_empty = False
        elif row is None or row:
            all_empty = False
            if isinstance(row[0] if row else value, NUMBERS) or adapter_for(value) is not None:
                return True
    return all_empty


# As inside a tree, where bytes are more often a name or an encoded file than a tensor.
cdef Framework adapter_for(object value):
    if value is None or isinstance(value, (str, bytes, type)):
        return None
    cdef Framework framework = framework_of(value)
    return framework if framework is not None and framework.is_leaf(value) else None


@cython.final
cdef class Join:
    """One tensor of the result, and the value that each item has in its place."""

    cdef list values
    cdef list parts  # A view of each value, or one of them all, if they have been gathered.
    cdef dict chunks  # Those of each value that is not in one piece. Its part is only a stand-in.
    cdef list held
    cdef bint may_gather
    cdef Py_ssize_t first  # The first value that is a tensor, or -1.
    cdef list written_out  # The places of the values that are Python numbers or lists of them.
    cdef list numbers      # Those numbers, end to end.
    cdef Tensor literal    # The same as a tensor, which their parts view.
    cdef Assembly assembly
    cdef object pad
    cdef object out
    cdef Tensor destination  # A view of `out`.
    cdef object own          # The result, if it was allocated as the target's tensor.
    cdef Deferred deferred
    cdef Request placing
    cdef object placement  # For a sharded result,
    cdef dict shards       # and the Assembly of each of its local boxes.

    @property
    def source_dtype(self):
        return (<Tensor>self.parts[max(self.first, 0)]).dtype

    # True if all have been gathered into one part, in the result's shape.
    cdef bint read_tensors(self, bint new_axis, int64_t axis) except -1:
        cdef Reader reader = Reader(self.values[:1], self.held, False)
        cdef Py_ssize_t i = 0
        cdef Framework framework
        tensor_type = None
        try:
            for i in range(len(self.values)):
                if i == 1:  # They have not been gathered, so each needs a place.
                    reader.operands += self.values[1:]
                    self.parts += [None] * (len(self.values) - 1)
                value = self.values[i]
                if type(value) is not tensor_type:
                    if type(value) is list or type(value) in PLAIN_NUMBERS:
                        self.written_out.append(i)
                        continue
                    framework = adapter_for(value)
                    if framework is None:
                        if not isinstance(value, NUMBERS):
                            raise ArgumentTypeError(f"a {type(value).__name__} cannot be joined "
                                                    "with the other items' tensors or numbers")
                        self.written_out.append(i)
                        continue
                    chunks = framework.chunks_of(value)
                    if chunks is not None:
                        self.read_chunks(i, framework, chunks)
                    elif framework.accepts.dtypes:
                        tensor_type = type(value)
                    else:
                        self.values[i] = reader.operands[i] = framework.unwrap(value)
                if self.parts[i] is None:
                    self.parts[i] = reader.read(i, None)
                if self.first < 0:
                    self.first = i
                    if i == 0 and self.may_gather and self.gather(new_axis, axis):
                        return True
        except Exception as error:
            locate(error, f"items[{i}]")
            raise
        return False

    # It leaves the part unread if there is nothing to gain, or the chunks do not fit together.
    cdef int read_chunks(self, Py_ssize_t i, Framework framework, list chunks) except -1:
        if len(chunks) < 2:
            return 0
        cdef list views = [framework.load(chunk, None) for chunk in chunks]
        cdef Tensor first = views[0]
        if all([view.shape[1:] == first.shape[1:] for view in views]):
            self.parts[i] = first[:1].broadcast_to((sum(map(len, views)), *first.shape[1:]))
            self.chunks[i] = views
        return 0

    # Bands cannot cut a packed or sharded result. Nor do they pay if each item has its own edges.
    cdef int combine_chunks_if_needed(self, DType dtype) except -1:
        if not self.chunks:
            return 0
        edges = {edge for views in self.chunks.values() for edge in accumulate(map(len, views))}
        is_cut = self.assembly.new_axis or self.assembly.axis
        if dtype.bits < 8 or (self.placing is not None and self.placing.has_placement) or (
                is_cut and len(edges) * SHORTEST_BAND > max(edges)):
            for i in self.chunks:
                self.parts[i] = source_for(self.values[i]).load(self.values[i], None)
            self.chunks = {}
        return 0

    cdef list assemblies(self):
        if self.shards is not None:
            return list(self.shards.values())
        return self.assembly.in_bands(self.chunks) if self.chunks else [self.assembly]

    cdef bint gather(self, bint new_axis, int64_t axis) except -1:
        cdef Tensor first = <Tensor>self.parts[0]
        cdef int64_t count = len(self.values), nbytes = first.layout.size * first.dtype.itemsize
        cdef int ndim = first.layout.ndim + new_axis
        cdef Draft draft
        cdef int64_t room = min(<int64_t>LARGEST_GATHERED, MOST_GATHERED // count)
        if (count == 1 or not 0 < nbytes <= max(room, <int64_t>VIEW_BYTES)
                or first.buffer.device is not CPU or first.flags & ~(UNWRITABLE | COPIED)
                or first.dtype.is_object or first.dtype.bits < 8
                or not -ndim <= axis < ndim < MAX_AXES or (axis % ndim and not new_axis)):
            return False
        cdef Layout* layout = start_draft(&draft)
        append_axis(layout, count, 0)
        for k in range(first.layout.ndim):
            append_axis(layout, first.layout.shape[k], 0)
        cdef Tensor gathered = allocate_tensor(layout, first.dtype, CPU, False, None)
        if not framework_of(self.values[0]).gather(self.values, first, gathered):
            return False
        if not new_axis:
            gathered = reshape(gathered, (-1, *first.shape[1:]))
        elif axis % ndim:
            order = list(range(1, ndim))
            order.insert(axis % ndim, 0)
            gathered = permute(gathered, order)
        self.parts = [gathered]
        return True

    # All go into one tensor, so that they get one type. False if each is a single number.
    cdef bint read_numbers(self, DType hint, bint new_axis) except -1:
        cdef Py_ssize_t i = 0
        cdef list shapes = []
        cdef bint has_lists = False
        self.numbers = []
        try:
            for i in self.written_out:
                value = self.values[i]
                if type(value) is not list:
                    self.numbers.append(value)
                    shapes.append(() if new_axis else (1,))
                    continue
                has_lists = True
                shape = (len(value),)
                if not are_all(value, NUMBERS):
                    shape, value = unnested(value, hint)
                shapes.append(shape)
                self.numbers.extend(value)
        except Exception as error:
            locate(error, f"items[{i}]")
            raise
        if not self.numbers and isinstance(self.pad, NUMBERS):  # Only the pad has a type.
            self.literal = from_literal([self.pad], None, True)[:0]
        else:
            self.literal = plain_numbers(self.numbers)
        if self.literal is None:
            self.literal = from_literal(self.numbers, hint, True)
        if self.first < 0 and not has_lists:
            self.parts = [self.literal]
            return False
        self.view_numbers(shapes)
        return True

    cdef int view_numbers(self, list shapes) except -1:
        cdef Tensor literal = self.literal
        cdef char* data = literal.data
        cdef Draft draft
        for i, shape in zip(self.written_out, shapes):
            parse_dense(shape, literal.dtype.itemsize, start_draft(&draft))
            self.parts[i] = new_view(literal, data, literal.dtype, &draft.layout, 0)
            data += draft.layout.size * literal.dtype.itemsize
        return 0

    # `[]` and `torch.tensor([])` cannot say what their rows would be, so the other items decide.
    cdef int fit_empty_items(self, bint new_axis, int64_t axis) except -1:
        cdef Tensor part
        cdef Draft draft
        cdef Py_ssize_t i
        cdef list empty = [i for i in range(len(self.parts))
                           if not (<Tensor>self.parts[i]).layout.size]
        if not empty:
            return 0
        cdef list like = list(max(self.parts, key=shape_evidence).shape)
        if len(like) > 1:
            like[axis if not new_axis and -len(like) <= axis < len(like) else 0] = 0
        cdef Tensor typed = self.choose_typed_part()
        for i in empty:
            part = <Tensor>self.parts[i]
            shape = tuple(like) if part.shape == (0,) and len(like) > 1 else part.shape
            if shape == part.shape and (part.dtype is typed.dtype or self.is_number(part)):
                continue
            parse_dense(shape, typed.dtype.itemsize, start_draft(&draft))
            self.parts[i] = (
                new_view(typed, typed.data, typed.dtype, &draft.layout, 0) if self.is_number(typed)
                else allocate_tensor(&draft.layout, typed.dtype, CPU, False, None))
        return 0

    # The part whose type the empty ones take. It becomes the first, unless it is Python's numbers.
    cdef Tensor choose_typed_part(self):
        if self.first < 0:
            return self.literal
        cdef list evidence = [() if self.is_number(part) else type_evidence(part)
                              for part in self.parts]
        cdef Py_ssize_t best = evidence.index(max(evidence))
        cdef Tensor typed = <Tensor>self.parts[best]
        if (typed.shape == (0,) and typed.dtype.kind == "float" and self.numbers
                and self.literal.dtype.kind != "float"):
            self.first = -1
            return self.literal
        if typed.dtype is not self.source_dtype or (<Tensor>self.parts[self.first]).shape == (0,):
            self.first = best
        return typed

    cdef bint is_number(self, Tensor part) noexcept:
        return self.literal is not None and part.buffer is self.literal.buffer

    cdef int check_numbers_fit(self, DType dtype) except -1:
        if not self.numbers or dtype is self.literal.dtype:
            return 0
        check_cast(self.literal.dtype, dtype)
        if dtype.kind != "integer":
            return 0
        try:
            from_literal(self.numbers, dtype, False)
        except ArgumentError:
            for i in self.written_out or range(len(self.values)):
                try:
                    from_literal(self.values[i], dtype, False)
                except ArgumentError as error:
                    locate(error, f"items[{i}]")
                    raise error from None
            raise
        return 0

    # The tensors of this framework that autograd is following, each with its place in the result.
    cdef list tracked_parts(self, Framework framework):
        cdef list tracked = []
        cdef Tensor part
        cdef Py_ssize_t i, start = 0
        for i in range(len(self.parts)):
            part = <Tensor>self.parts[i]
            if (part.flags & NEEDS_GRAD and framework_of(self.values[i]) is framework
                    and framework.is_tracked(self.values[i])):
                tracked.append((self.values[i], self.assembly.region_of(i, start)))
            start += 1 if self.assembly.new_axis else part.layout.shape[self.assembly.axis]
        return tracked


def shape_evidence(Tensor part):
    return part.layout.size > 0, part.layout.ndim


# An empty tensor is float unless it is given a type, so any other type was meant.
def type_evidence(Tensor part):
    if part.layout.size:
        return (True,)
    return False, part.dtype.kind != "float", part.layout.ndim


# The shape of nested lists, and their numbers in row-major order.
cdef tuple unnested(list level, DType hint):
    shape = from_literal(level, hint, True).shape  # It refuses what is ragged or endless.
    for _ in shape[1:]:
        if are_all(level, (list, tuple)):
            level = [each for row in level for each in row]
    if not are_all(level, NUMBERS):
        raise ArgumentTypeError("a list stands for a tensor only if it holds nothing but numbers")
    return shape, level


# Ints, floats or bools alone need none of the care that `from_literal` takes. None for other lists.
cdef Tensor plain_numbers(list numbers):
    cdef int64_t count = len(numbers), stride = 1, i
    cdef Layout layout = Layout(1, count, &count, &stride)
    cdef int overflow = 0
    kind = type(numbers[0]) if numbers else float
    cdef DType dtype = PLAIN_NUMBERS.get(kind)
    if dtype is None:
        return None
    cdef Tensor tensor = allocate_tensor(&layout, dtype, CPU, False, None)
    for i in range(count):
        value = numbers[i]
        if type(value) is not kind:
            return None
        if dtype is int64:
            (<int64_t*>tensor.data)[i] = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                return None
        elif dtype is float64:
            (<double*>tensor.data)[i] = value
        else:
            (<uint8_t*>tensor.data)[i] = value is True
    return tensor


@cython.final
cdef class Joiner:
    """One call. `read` each leaf, then `prepare` each, then `finish`, which alone writes."""

    cdef readonly Request request
    cdef Request placing  # The same without its dtype, which has been applied by then.
    cdef bint new_axis, has_out, has_target
    cdef int64_t axis
    cdef list joins
    cdef object choose_device

    def __init__(self, bint new_axis, axis, to, dtype, device, allocator, bint in_tree,
                 bint has_out):
        self.new_axis, self.has_out, self.has_target = new_axis, has_out, to is not None
        self.axis, self.joins = as_int64(axis, "axis"), []
        self.request = new_request(tensors, dtype, None, None, None)
        self.request.in_tree = in_tree
        if to is None and is_placement(device):
            to, self.has_target = target_for(device), True
        # A function chooses later, when the target is known.
        self.placing = new_request(tensors if to is None else target_named(to), None,
                                   None if callable(device) else device, True, None)
        self.choose_device = device if callable(device) else None
        self.placing.label = "stack" if new_axis else "concat"
        if allocator is not None:
            self.placing.allocator = as_allocator(allocator)

    def choose_target(self, tensor):
        """The results' framework, which is that of `tensor` if none has been chosen yet."""
        if not self.has_target:
            self.placing.target, self.has_target = framework_of(tensor).target_like(tensor), True
        return self.placing.target

    def read(self, list values not None, pad, out):
        cdef Join join = Join.__new__(Join)
        join.values, join.parts, join.first = values, [None], -1
        join.chunks = {}
        join.held, join.written_out, join.pad, join.out = [], [], pad, out
        join.literal = plain_numbers(values)
        if self.has_out:
            try:
                join.destination = held(source_for(out).read_destination(out, None))
            except Exception as error:
                locate(error, "out")
                raise
        # The CPU gathers at once, where a GPU reads a pinned item after any download into it.
        cdef Device device = join.destination.device if self.has_out else self.placing.device
        join.may_gather = not device.has_streams if device is not None else (
            self.choose_device is None and self.placing.device_given is None
            and self.placing.target.accepts.devices & ON_CPU)
        cdef bint is_gathered = join.literal is None and join.read_tensors(self.new_axis, self.axis)
        if join.first >= 0:
            self.choose_target(values[join.first])
        hint = join.destination.dtype if self.has_out else self.request.dtype
        if join.literal is not None:
            join.parts, join.numbers = [join.literal], values
        if is_gathered:
            join.assembly = plan_assembly(join.parts, False, 0, False)
        elif join.literal is None and (not join.written_out
                                       or join.read_numbers(hint, self.new_axis)):
            join.fit_empty_items(self.new_axis, self.axis)
            join.assembly = plan_assembly(join.parts, self.new_axis, self.axis, pad is not None)
        else:  # In a tree, the axis is meant for the other leaves.
            join.assembly = plan_assembly(join.parts, False,
                                          0 if self.request.in_tree else self.axis, False)
        self.joins.append(join)
        return join

    def prepare(self, Join join not None, allocate, path):
        """Checks all that is left to check, and finds the result's memory."""
        cdef DType dtype = join.destination.dtype if self.has_out else self.common_dtype(join)
        cdef DType checked = dtype
        cdef Tensor part
        cdef Py_ssize_t i
        join.check_numbers_fit(dtype)
        for i in range(len(join.parts)):
            part = <Tensor>join.parts[i]
            try:
                if part.flags & NEEDS_GRAD and not self.has_out and (
                        framework_of(join.values[i]) is not self.placing.target):
                    refuse_any_tracked(join.values[i], self.placing.target.name)
                if part.dtype is not checked and not join.is_number(part):
                    check_cast(part.dtype, dtype)
                    checked = part.dtype
            except (DTypeError, UnsupportedSourceError) as error:
                locate(error, f"items[{i}]")
                raise
        if join.assembly.is_ragged:
            join.assembly.pad = pad_value(join.pad, dtype)
        if self.has_out:
            join.combine_chunks_if_needed(dtype)
            check_destination(join)
        else:
            self.reserve(join, dtype, allocate, path)

    cdef DType common_dtype(self, Join join):
        if join.first < 0:
            return self.dtype_for_numbers(join.literal)
        cdef DType seen = (<Tensor>join.parts[join.first]).dtype
        cdef DType dtype = self.request.dtype_for(seen), other
        cdef Tensor part
        cdef Py_ssize_t i
        for i in range(len(join.parts)):
            part = <Tensor>join.parts[i]
            if part.dtype is seen or (join.is_number(part) and not part.layout.size):
                continue
            other = self.request.dtype_for(part.dtype)
            if other is not dtype and not (join.is_number(part) and holds_kind(dtype, other)):
                raise DTypeError(
                    f"items[{i}] has dtype {part.dtype}, but items[{join.first}] has "
                    f"{join.source_dtype}; pass a dtype= that casts them to one type")
            if not join.is_number(part):
                seen = part.dtype
        return dtype

    # Python's numbers have no width of their own, so they take what JAX holds without x64 mode.
    cdef DType dtype_for_numbers(self, Tensor literal):
        cdef DType dtype = self.request.dtype_for(literal.dtype)
        if dtype is literal.dtype and dtype is not self.request.dtype and dtype in NARROWER:
            try:
                self.placing.target.check(literal, dtype, CPU)
            except DTypeError:
                return NARROWER[dtype]
        return dtype

    cdef int reserve(self, Join join, DType dtype, object allocate, object path) except -1:
        cdef Py_ssize_t i = max(join.first, 0)
        cdef Tensor first = <Tensor>join.parts[i]
        cdef Tensor like = new_view(first, <char*>ZERO, dtype, &join.assembly.shape.layout,
                                    first.flags & PACKED if dtype is first.dtype else 0)
        join.placing = self.placing
        if self.choose_device is not None:
            join.placing = self.placing.on(self.choose_device(name_of(path), shape_only(like)))
        if dtype is boolean and self.placing.target.accepts.readonly != HONOURED:
            self.normalise_bools(join)
        join.combine_chunks_if_needed(dtype)
        if join.placing.has_placement:
            return self.reserve_shards(join, like)
        # A gradient is no trait of one item here: `finish` links them all.
        obj = None if join.first < 0 or first.flags & NEEDS_GRAD else join.values[i]
        join.own, join.deferred = router.reserve(join.placing, obj, like, allocate)
        cdef Tensor whole = join.deferred.result
        join.assembly.whole = whole
        if whole.flags & PACKED and whole.layout.size * dtype.bits & 7:  # No stale trailing bits.
            write(new_copy(as_bytes(whole)[-1:], None, join.deferred.stream, False, False))
        return 0

    cdef int reserve_shards(self, Join join, Tensor like) except -1:
        cdef Assembly shard
        if join.tracked_parts(self.placing.target):
            self.placing.target.refuse_to_cut_gradient()
        join.placement = placement_for(join.placing, join.placing.device_given)
        join.shards = {}
        for box, device in join.placement.local_boxes(like.shape):
            if box not in join.shards:
                join.shards[box] = shard = join.assembly.cut(box)
                local = new_view(like, like.data, like.dtype, &shard.shape.layout, 0)
                _, reserved = router.reserve(join.placing.on(device), None, local, None, True)
                shard.whole = reserved.result
        return 0

    # The target may count on every true being a 1.
    cdef int normalise_bools(self, Join join) except -1:
        cdef Tensor part
        cdef Py_ssize_t i
        for i in range(len(join.parts)):
            part = <Tensor>join.parts[i]
            if part.dtype is boolean and not part.flags & UNCLAIMED and (
                    framework_of(join.values[i]) is not self.placing.target):
                join.parts[i] = as_true_bools(part)
        return 0

    def stream_for(self, Device to, Device origin):
        if self.has_out or (to is CPU and origin is CPU):
            return None
        return self.placing.target.stream_for_copy(to, origin)

    def finish(self):
        """The results, in the order in which their leaves were read."""
        cdef Join join
        cdef Tensor part
        cdef list tracked = [], assemblies = []
        for join in self.joins:
            assemblies += join.assemblies()
            tracked.append(None if self.has_out else join.tracked_parts(self.placing.target))
            for part in join.parts:
                if part.flags & UNCLAIMED:
                    claim(part)
            if self.has_out:
                claim(join.destination)
        assemble(assemblies, self.stream_for, self.has_out)
        return [self.deliver(join, parts) for join, parts in zip(self.joins, tracked)]

    cdef object deliver(self, Join join, list tracked):
        if self.has_out:
            return join.out
        if join.shards is not None:
            shape = as_tuple(join.assembly.shape.layout.shape, join.assembly.shape.layout.ndim)
            return share_out(join.placing, join.placement, shape,
                             {box: (<Assembly>shard).whole for box, shard in join.shards.items()})
        result = router.deliver(join.placing, join.deferred, join.own)
        return self.placing.target.link_parts(result, tracked) if tracked else result


# What a function that chooses a device is shown of a result that does not exist yet.
cdef Tensor shape_only(Tensor like):
    return over_memory(<char*>ZERO, like.dtype, &like.layout, READONLY, CPU, None)


cdef bint holds_kind(DType dtype, DType other) except -1:
    return dtype.kind in KINDS and other.kind in KINDS[:KINDS.index(dtype.kind) + 1]


cdef int check_destination(Join join) except -1:
    cdef Tensor whole = join.destination
    cdef const Layout* shape = &join.assembly.shape.layout
    if not same_shape(&whole.layout, shape):
        raise LayoutError(f"out has shape {whole.shape}, but the result has "
                          f"{as_tuple(shape.shape, shape.ndim)}")
    checked_source(whole, whole)
    check_write(whole.buffer)
    if join.tracked_parts(framework_of(join.out)):
        raise ReadOnlyError("gradients cannot flow through out=, and an item requires grad; leave "
                            "out= out, or call this under torch.no_grad()")
    join.assembly.whole = whole
    return 0


cdef Tensor pad_value(object pad, DType dtype):
    if not isinstance(pad, TEXTS if dtype.is_object else NUMBERS):
        raise ArgumentTypeError(f"{dtype} tensors cannot be padded with a {type(pad).__name__}")
    cdef Tensor value = from_literal(pad, dtype, True)
    check_cast(value.dtype, dtype)
    value = duplicate(value, dtype, CPU, False, None, False, False)
    if dtype.kind in ("bool", "integer") and value.item() != pad:
        raise ArgumentError(f"pad={pad!r} does not fit in {dtype}")
    return value
