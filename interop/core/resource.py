"""The element of a `resource` tensor."""

from dataclasses import dataclass

from interop.core.native import DType


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceHandle:
    """Names a TensorFlow resource, such as a variable. It holds none of the resource's data.

    Parameters
    ----------
    device, container, name : str
        Where the resource is kept, and under what name.
    hash_code : int
        The hash of its C++ type.
    maybe_type_name : str
        That type's name, if it is known.
    dtypes_and_shapes : tuple of (dtype, shape)
        What the resource holds. None stands for an unknown dtype, rank or size.

    Examples
    --------
    >>> handle = interop.formats.ResourceHandle(name="weights")
    >>> interop.asarray(handle, dtype="resource").item().name
    'weights'
    """

    device: str = ""
    container: str = ""
    name: str = ""
    hash_code: int = 0
    maybe_type_name: str = ""
    dtypes_and_shapes: tuple[tuple[DType | None, tuple[int | None, ...] | None], ...] = ()
