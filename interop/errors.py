"""Every error is an `InteropError`, and also the built-in type that a caller would catch."""


class InteropError(Exception):
    """The base of every error that this library raises.

    Examples
    --------
    >>> try:
    ...     interop.DType("float33")
    ... except interop.InteropError as error:
    ...     print(type(error).__name__, isinstance(error, TypeError))
    DTypeError True
    """


class CopyRequiredError(InteropError, BufferError, ValueError):
    """`copy=False` was asked for, but the memory cannot be shared.

    Examples
    --------
    >>> interop.convert(np.ones(2)[::-1], "torch", copy=False)
    Traceback (most recent call last):
    interop.errors.CopyRequiredError: copy=False, but torch takes only non-negative strides...
    """


class ArgumentError(InteropError, ValueError):
    """An argument has a value that makes no sense.

    Examples
    --------
    >>> interop.Device("gpu")
    Traceback (most recent call last):
    interop.errors.ArgumentError: unknown device 'gpu'...
    """


class ArgumentTypeError(InteropError, TypeError):
    """An argument is the wrong kind of object.

    Examples
    --------
    >>> interop.Device(1)
    Traceback (most recent call last):
    interop.errors.ArgumentTypeError: a device is a string or a framework's device, not 1
    """


class NotDLPackError(ArgumentTypeError, AttributeError):
    """An object lacks `__dlpack__`. The array API asks for an AttributeError there.

    Examples
    --------
    >>> interop.from_dlpack([1, 2])
    Traceback (most recent call last):
    interop.errors.NotDLPackError: a list has no __dlpack__; try interop.asarray
    """


class DTypeError(InteropError, TypeError, ValueError):
    """A dtype is unknown, or cannot be held or converted as asked.

    Examples
    --------
    >>> interop.DType("float33")
    Traceback (most recent call last):
    interop.errors.DTypeError: unknown dtype 'float33'...
    """


class LayoutError(InteropError, ValueError):
    """A shape or its strides cannot be used as asked.

    Examples
    --------
    >>> interop.zeros(6, "int8").reshape(4)
    Traceback (most recent call last):
    interop.errors.LayoutError: ...
    """


class IndexingError(InteropError, IndexError):
    """An index is out of range or of an unsupported kind.

    Examples
    --------
    >>> interop.zeros(2, "int8")[2]
    Traceback (most recent call last):
    interop.errors.IndexingError: ...
    """


class ReadOnlyError(InteropError, ValueError):
    """A destination may not be written.

    Examples
    --------
    >>> interop.copy(b"abc", 0)
    Traceback (most recent call last):
    interop.errors.ReadOnlyError: ...
    """


class MoveError(InteropError, ValueError, RuntimeError):
    """A tensor cannot be moved, or is used after it was.

    Examples
    --------
    >>> interop.asarray(np.ones(2)).move()
    Traceback (most recent call last):
    interop.errors.MoveError: the memory cannot be moved, as it is not owned...
    """


class DeviceError(InteropError, RuntimeError):
    """A device is missing, has failed, or cannot do what was asked.

    Examples
    --------
    >>> interop.empty(1, "int8", device="cuda:99")
    Traceback (most recent call last):
    interop.errors.DeviceError: ...
    """


class ExchangeError(InteropError, BufferError):
    """Memory cannot cross an exchange protocol: an export is malformed, used or unsupported.

    Examples
    --------
    >>> capsule = np.ones(2).__dlpack__()
    >>> first = interop.from_dlpack(capsule)
    >>> interop.from_dlpack(capsule)
    Traceback (most recent call last):
    interop.errors.ExchangeError: ...
    """


class UnsupportedSourceError(ExchangeError, TypeError, ValueError):
    """The object means more than its dense values, and that would be lost.

    Examples
    --------
    >>> interop.asarray(np.ma.masked_array([1, 2], mask=[True, False]))
    Traceback (most recent call last):
    interop.errors.UnsupportedSourceError: ...
    """


# In the other order, `OutOfMemoryError.__new__` fails, and Dask unpickles errors with it.
class OutOfMemoryError(MemoryError, InteropError):
    """An allocation failed, or would pass a limit.

    Examples
    --------
    >>> interop.memory.Limit("pool", 10).allocate(11)
    Traceback (most recent call last):
    interop.errors.OutOfMemoryError: cannot allocate 11 bytes...
    """


class GradientError(InteropError, RuntimeError):
    """A derivative of a `custom_op` or a `bridge` cannot be given.

    Examples
    --------
    >>> sine = interop.bridge(np.sin, "numpy", results=lambda x: x)
    >>> sine(torch.ones((), requires_grad=True)).backward()
    Traceback (most recent call last):
    interop.errors.GradientError: sin has no backward...
    """


class MissingFrameworkError(InteropError, ImportError):
    """The target framework, or an optional dependency, is not installed or is too old.

    Examples
    --------
    >>> try:
    ...     x = interop.convert(np.ones(2), "torch")
    ... except interop.errors.MissingFrameworkError as error:
    ...     print("Carrying on with NumPy:", error)
    """


class FormatError(InteropError, ValueError):
    """Bytes are truncated or inconsistent, or a value does not fit the format.

    Examples
    --------
    >>> interop.formats.from_tensor_proto(b"not a tensor")
    Traceback (most recent call last):
    interop.errors.FormatError: ...
    """


class LimitError(FormatError):
    """Bytes describe more than the Limits allow, or a result would be too large for its format.

    Examples
    --------
    >>> interop.formats.decode_list(b"", 10**9)
    Traceback (most recent call last):
    interop.errors.LimitError: a count of 1,000,000,000 elements is over the limit...
    """


class MissingFileError(InteropError, FileNotFoundError):
    """A checkpoint, or one of its shards, is not there.

    Examples
    --------
    >>> interop.checkpoint.load("nowhere.safetensors")
    Traceback (most recent call last):
    interop.errors.MissingFileError: ...nowhere.safetensors...
    """


class DownloadError(InteropError, OSError):
    """A server refused a request for a checkpoint, kept failing, or could not be reached.

    Attributes
    ----------
    status : int or None
        The HTTP status of an object store's or a web server's last answer, if it gave one.

    Examples
    --------
    >>> interop.checkpoint.load("hf://nobody/nothing", storage_options={"local_files_only": True})
    Traceback (most recent call last):
    interop.errors.DownloadError: hf://nobody/nothing: it is not in the cache...
    """

    status: int | None = None


class MissingKeyError(InteropError, KeyError):
    """A checkpoint has nothing of this name.

    Examples
    --------
    >>> interop.checkpoint.save("small.safetensors", {"weight": np.ones(2)})
    >>> interop.checkpoint.load("small.safetensors", keys=["bias"])
    Traceback (most recent call last):
    interop.errors.MissingKeyError: ...bias...
    """

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class MismatchError(InteropError, ValueError):
    """Two trees differ in their names or shapes, or tied destinations have different sources.

    Attributes
    ----------
    missing, unexpected : list of str
        The destination's names that were not filled, and the names that only the source has.
    wrong_shapes : list of str
        A description of each pair whose shapes differ.

    Examples
    --------
    >>> try:
    ...     interop.copy({"a": np.ones(2)}, {"b": np.ones(2)})
    ... except interop.errors.MismatchError as error:
    ...     print(error.missing, error.unexpected)
    ['a'] ['b']
    """

    missing: list[str]
    unexpected: list[str]
    wrong_shapes: list[str]


class PeerError(InteropError, RuntimeError):
    """Another process of the group has failed, or can no longer be reached.

    Examples
    --------
    >>> try:
    ...     interop.checkpoint.save("small.safetensors", {"weight": np.ones(2)})
    ... except interop.errors.PeerError as error:  # Only in a save with `group=`.
    ...     print("Another rank failed:", error)
    """


class StatusError(InteropError, RuntimeError):
    """A failed TensorFlow or TFLite status that no more specific error stands for.

    Examples
    --------
    >>> interop.formats.TfStatus.NOT_FOUND.check("no such table")
    Traceback (most recent call last):
    interop.errors.StatusError: NOT_FOUND: no such table
    """


class DelegateError(InteropError, RuntimeError):
    """A delegate has failed, or lacks a callback that is needed.

    Examples
    --------
    >>> interop.delegates.DelegatedTensor(interop.delegates.Delegate(), 2, "int8").read_handle()
    Traceback (most recent call last):
    interop.errors.DelegateError: the delegate ... has no new_handle callback
    """


def locate(error: Exception, where: str) -> None:
    """Say which of many operands failed: in our own error's message, or in a note on another's."""
    if isinstance(error, InteropError):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(where)


def a_type(value: object) -> str:
    """A value's type for a message: "an int", "a list", "None", "an interop.Tensor"."""
    if value is None:
        return "None"
    name = type(value).__name__
    if name == "Tensor":  # Many libraries have one.
        name = f"{type(value).__module__.partition('.')[0]}.Tensor"
    return f"{'an' if name.lower().startswith((*'aeio', 'ndarray')) else 'a'} {name}"
