"""A ResourceHandle to and from its message."""

from interop.core.resource import ResourceHandle
from interop.errors import FormatError
from interop.formats import partial, schema
from interop.formats.limits import Budget

_PLAIN_FIELDS = ("device", "container", "name", "hash_code", "maybe_type_name")


def read_resource(data: bytes, budget: Budget) -> ResourceHandle:
    message = schema.parse("ResourceHandle", data, "a resource handle")
    budget.charge_elements(len(message.dtypes_and_shapes))
    return ResourceHandle(
        **{name: getattr(message, name) for name in _PLAIN_FIELDS},
        dtypes_and_shapes=tuple(
            (partial.read_dtype(entry.dtype), partial.read_shape(entry.shape))
            for entry in message.dtypes_and_shapes
        ),
    )


def write_resource(handle: ResourceHandle) -> bytes:
    try:
        entries = [
            {"dtype": partial.dtype_number(dtype), "shape": partial.shape_message(shape)}
            for dtype, shape in handle.dtypes_and_shapes
        ]
        fields = {name: getattr(handle, name) for name in _PLAIN_FIELDS}
        return schema.serialise("ResourceHandle", **fields, dtypes_and_shapes=entries)
    except (TypeError, ValueError) as error:
        raise FormatError(f"cannot serialise {handle}: {error}") from None
