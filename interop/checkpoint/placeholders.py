"""What stands in for an object that only the code of its own class could rebuild."""

from typing import NoReturn, Self

from interop.errors import FormatError

_LONGEST_NAME = 200


class Placeholder:
    """What `load` gives in the place of an object that it does not rebuild, such as a `Path`.

    It holds none of the object's values, and any use of it raises `FormatError`.

    Parameters
    ----------
    class_name : str
        The object's class as the file names it, or the function that would have rebuilt it.

    Examples
    --------
    >>> import datetime, torch
    >>> torch.save({"w": torch.ones(2), "day": datetime.date(2026, 1, 1)}, "run.ckpt")
    >>> day = interop.checkpoint.load("run.ckpt")["day"]
    >>> day.class_name
    'datetime.date'
    >>> day.year
    Traceback (most recent call last):
    interop.errors.FormatError: this is a placeholder for a datetime.date...
    """

    __slots__ = ("class_name",)

    def __init__(self, class_name: str) -> None:
        shown = class_name[:_LONGEST_NAME]
        self.class_name = shown if shown.isprintable() else ascii(shown)

    def __repr__(self) -> str:
        return f"<placeholder for {self.class_name}>"

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise FormatError(
            f"this is a placeholder for a {self.class_name}, which was not loaded, since that "
            "would run code that the file names; if you trust the file, read it with torch.load"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Libraries look for their protocols under such names.
            raise AttributeError(name)
        self._refuse()  # Not AttributeError, or getattr would give its default in silence.

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Placeholder) else self._refuse()

    __hash__ = object.__hash__

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # Pickling is among these, since a checkpoint that was saved again would have lost the object.
    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __setitem__ = __call__ = _refuse
    __int__ = __float__ = __index__ = __fspath__ = __reduce__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __matmul__ = __rmatmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = _refuse
