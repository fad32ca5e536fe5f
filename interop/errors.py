"""Every error is an InteropError and also the built-in type that a caller would catch."""


class InteropError(Exception):
    """The base of every error that this library raises."""


class CopyRequiredError(InteropError, BufferError, ValueError):
    """`copy=False` was asked for, but the memory cannot be shared."""


class ArgumentError(InteropError, ValueError):
    """An argument has a value that makes no sense."""


class ArgumentTypeError(InteropError, TypeError):
    """An argument is the wrong kind of object."""


class NotDLPackError(ArgumentTypeError, AttributeError):
    """The array API asks for an AttributeError where an object lacks `__dlpack__`."""


class DTypeError(InteropError, TypeError, ValueError):
    """A dtype is unknown, or cannot be held or converted as asked."""


class LayoutError(InteropError, ValueError):
    """A shape or its strides cannot be used as asked."""


class IndexingError(InteropError, IndexError):
    """An index is out of range or of an unsupported kind."""


class ReadOnlyError(InteropError, ValueError):
    """A destination may not be written."""


class MoveError(InteropError, ValueError, RuntimeError):
    """A tensor cannot be moved, or is used after it was."""


class DeviceError(InteropError, RuntimeError):
    """A device is missing, has failed, or cannot do what was asked."""


class ExchangeError(InteropError, BufferError):
    """Memory cannot be described by, or taken from, an exchange protocol."""


class UnsupportedSourceError(ExchangeError, TypeError, ValueError):
    """The object means more than its dense values, and that would be lost."""


# In the other order, `OutOfMemoryError.__new__` fails, and Dask unpickles errors with it.
class OutOfMemoryError(MemoryError, InteropError):
    """An allocation failed."""


class MissingFrameworkError(InteropError, ImportError):
    """The target framework, or an optional dependency, is not installed or is too old."""


class FormatError(InteropError, ValueError):
    """Bytes are truncated or inconsistent, or a value does not fit the format."""


class LimitError(FormatError):
    """Bytes describe more than the Limits allow, or a result would be too large for its format."""


class MissingFileError(InteropError, FileNotFoundError):
    """A checkpoint, or one of its shards, is not there."""


class MissingKeyError(InteropError, KeyError):
    """A checkpoint has nothing of this name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class MismatchError(InteropError, ValueError):
    """Two trees differ in their names or shapes. The attributes list every difference."""

    missing: list[str]
    unexpected: list[str]
    wrong_shapes: list[str]


class PeerError(InteropError, RuntimeError):
    """Another process of the group has failed, or can no longer be reached."""


class StatusError(InteropError, RuntimeError):
    """A failed TensorFlow or TFLite status that no more specific error stands for."""


class DelegateError(InteropError, RuntimeError):
    """A delegate has failed, or lacks a callback that is needed."""


def locate(error: Exception, where: str) -> None:
    """Say which of many operands failed: in our own error's message, or in a note on another's."""
    if isinstance(error, InteropError):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(where)
