"""A ResourceHandle to and from its message."""

from interop.core.native import DType
from interop.core.resource import ResourceHandle
from interop.errors import FormatError
from interop.formats import partial, schema
from interop.formats.limits import AXIS_BYTES, RESOURCE_BYTES, SHAPE_BYTES, Budget
from interop.formats.native import Message

_TEXT_FIELDS = ("device", "container", "name", "maybe_type_name")


def read_resource(data: memoryview, budget: Budget) -> ResourceHandle:
    message = Message("ResourceHandle", data, "a resource handle")
    budget.charge_elements(message.count("dtypes_and_shapes"))
    budget.charge_bytes(RESOURCE_BYTES)
    return ResourceHandle(
        **{name: budget.read_text(message.view(name)) for name in _TEXT_FIELDS},
        hash_code=message.integer("hash_code") % 2**64,
        dtypes_and_shapes=tuple(
            _read_entry(entry, budget) for entry in message.entries("dtypes_and_shapes")
        ),
    )


def _read_entry(data: memoryview, budget: Budget) -> tuple[DType | None, partial.PartialShape]:
    entry = Message("DtypeAndShape", data, "a resource handle")
    shape = partial.read_shape(entry.entries("shape"), "a resource's shape")
    budget.charge_bytes(SHAPE_BYTES + AXIS_BYTES * len(shape or ()))
    return partial.read_dtype(entry.integer("dtype", 32)), shape


def write_resource(handle: ResourceHandle) -> bytes:
    try:
        entries = [
            {"dtype": partial.dtype_number(dtype), "shape": partial.shape_message(shape)}
            for dtype, shape in handle.dtypes_and_shapes
        ]
        fields = {name: getattr(handle, name) for name in (*_TEXT_FIELDS, "hash_code")}
        return schema.serialise("ResourceHandle", **fields, dtypes_and_shapes=entries)
    except (TypeError, ValueError) as error:
        raise FormatError(f"cannot serialise {handle}: {error}") from None
