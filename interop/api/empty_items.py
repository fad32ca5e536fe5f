"""Gives the empty items of a batch a type and a rank.

`[]` and `torch.tensor([])` cannot say what their rows would be, so the other items decide.

Here `parts` has a view of each item. Those of Python's numbers are views of `numbers`.
"""

from interop.core.native import Tensor


def choose_typed_part(
    parts: list[Tensor], first: int, numbers: Tensor | None
) -> tuple[Tensor, int]:
    """The view whose type the empty items take, and the index of the tensor that the result takes
    after. That index is `first` so far, and -1 stands for the numbers."""
    if numbers is not None and first < 0:
        return numbers, -1
    evidence = [() if _is_number(part, numbers) else _type_evidence(part) for part in parts]
    best = evidence.index(max(evidence))
    typed, leading = parts[best], parts[first]
    is_untyped = typed.shape == (0,) and typed.dtype.kind == "float"
    if is_untyped and numbers is not None and numbers.size and numbers.dtype.kind != "float":
        return numbers, -1
    return typed, best if typed.dtype is not leading.dtype or leading.shape == (0,) else first


def replacements(
    parts: list[Tensor], typed: Tensor, numbers: Tensor | None, axis: int
) -> dict[int, tuple[int, ...]]:
    """The shape for each empty item that must be made anew. It has no size along `axis`."""
    like = list(max(parts, key=lambda part: (part.size > 0, part.ndim)).shape)
    has_rows = len(like) > 1
    if has_rows:
        like[axis if -len(like) <= axis < len(like) else 0] = 0
    shapes = {}
    for i, part in enumerate(parts):
        if has_rows and part.shape == (0,):
            shapes[i] = tuple(like)
        elif not (part.size or part.dtype is typed.dtype or _is_number(part, numbers)):
            shapes[i] = part.shape
    return shapes


def _is_number(part: Tensor, numbers: Tensor | None) -> bool:
    return numbers is not None and part.buffer is numbers.buffer


def _type_evidence(part: Tensor) -> tuple[int, ...]:
    """An empty tensor is float unless it is given a type, so any other type was meant."""
    if part.size:
        return (True,)
    return False, part.dtype.kind != "float", part.ndim
