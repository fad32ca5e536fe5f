"""What `explain` answers."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Route:
    """Whether a conversion copies, and why. `explain` gives it.

    Parameters
    ----------
    copies : bool
    reason : str
        For people to read. Its wording may change.

    Examples
    --------
    >>> interop.explain(np.ones(2), "torch")
    Route(copies=False, reason='torch takes this dtype, layout and device')
    """

    copies: bool
    reason: str

    def __str__(self) -> str:
        return f"{'copied' if self.copies else 'shared'}: {self.reason}"
