"""TensorFlow's and TFLite's status codes, to and from exceptions."""

from enum import IntEnum
from typing import NoReturn, Self

from interop import errors
from interop.errors import ArgumentError, ArgumentTypeError, InteropError, LimitError, StatusError


class _Status(IntEnum):
    def check(self, message: str = "") -> None:
        """Raise the error that fits this code, unless it is OK.

        Parameters
        ----------
        message : str
            Text for the error.

        Raises
        ------
        InteropError
            Its `status` attribute is this code.

        Examples
        --------
        >>> interop.formats.TfStatus.OUT_OF_RANGE.check("no more rows")
        Traceback (most recent call last):
        interop.errors.IndexingError: OUT_OF_RANGE: no more rows
        """
        if self.value:
            error = _ERRORS.get(self.name, StatusError)(
                f"{self.name}: {message}" if message else self.name
            )
            vars(error)["status"] = self
            raise error

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ArgumentError(f"{value!r} is not a {cls.__name__}")

    @classmethod
    def of(cls, outcome: "BaseException | _Status | None") -> Self:
        """Find the code for an outcome.

        Parameters
        ----------
        outcome : exception, status or None
            None is success. An error from `check`, or one of TensorFlow's own, keeps its code where
            this kind of status has it.

        Returns
        -------
        TfStatus or TfLiteStatus

        Raises
        ------
        ArgumentTypeError
            For any other `outcome`.

        Examples
        --------
        >>> interop.formats.TfStatus.of(MemoryError())
        <TfStatus.RESOURCE_EXHAUSTED: 8>
        """
        if outcome is None:
            return cls(0)
        if isinstance(outcome, BaseException):
            outcome = _status_of(outcome)
        if not isinstance(outcome, _Status):
            raise ArgumentTypeError(f"expected an exception, a status or None, not {outcome!r}")
        return cls.__members__.get(outcome.name, cls["UNKNOWN" if cls is TfStatus else "ERROR"])


class TfStatus(_Status):
    """TensorFlow's status codes: `TF_Code` in its C API.

    Examples
    --------
    >>> interop.formats.TfStatus(3)
    <TfStatus.INVALID_ARGUMENT: 3>
    """

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class TfLiteStatus(_Status):
    """TFLite's status codes.

    Examples
    --------
    >>> interop.formats.TfLiteStatus.of(ValueError())
    <TfLiteStatus.ERROR: 1>
    """

    OK = 0
    ERROR = 1
    DELEGATE_ERROR = 2
    APPLICATION_ERROR = 3
    DELEGATE_DATA_NOT_FOUND = 4
    DELEGATE_DATA_WRITE_ERROR = 5
    DELEGATE_DATA_READ_ERROR = 6
    UNRESOLVED_OPS = 7
    CANCELLED = 8
    OUTPUT_SHAPE_NOT_KNOWN = 9


_ERRORS: dict[str, type[InteropError]] = {
    "INVALID_ARGUMENT": ArgumentError,
    "RESOURCE_EXHAUSTED": errors.OutOfMemoryError,
    "OUT_OF_RANGE": errors.IndexingError,
    "INTERNAL": errors.DeviceError,
}

# The first match counts.
_CODES: list[tuple[tuple[type[BaseException], ...], TfStatus]] = [
    ((KeyboardInterrupt,), TfStatus.CANCELLED),
    ((MemoryError, LimitError), TfStatus.RESOURCE_EXHAUSTED),
    ((IndexError,), TfStatus.OUT_OF_RANGE),
    ((errors.CopyRequiredError, errors.ReadOnlyError, ImportError), TfStatus.FAILED_PRECONDITION),
    ((ValueError, TypeError, BufferError), TfStatus.INVALID_ARGUMENT),
    ((NotImplementedError,), TfStatus.UNIMPLEMENTED),
    ((TimeoutError,), TfStatus.DEADLINE_EXCEEDED),
    ((errors.DeviceError,), TfStatus.INTERNAL),
]


def _status_of(error: BaseException) -> _Status:
    if isinstance(status := getattr(error, "status", None), _Status):
        return status
    code = getattr(error, "error_code", None)
    if type(error).__module__.startswith("tensorflow.") and code:
        return TfStatus(code)
    return next((fit for kinds, fit in _CODES if isinstance(error, kinds)), TfStatus.UNKNOWN)
