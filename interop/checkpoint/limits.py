"""Bounds on what a file may describe. Real models stay far below them."""

from interop.errors import LimitError

MAX_HEADER_BYTES = 100_000_000  # As in safetensors' own reader.
MAX_TENSORS = 1_000_000
MAX_VALUES = 10_000_000  # All that a pickle holds: tensors, containers and plain data.
MAX_DEPTH = 64
MAX_AXES = 64
# Views may repeat a file's values, and `load` gives each its own memory.
MAX_GROWTH, FREE_BYTES = 16, 1 << 30


def check_header_size(nbytes: int, what: str) -> None:
    if nbytes > MAX_HEADER_BYTES:
        raise LimitError(f"{what} has {nbytes:,} bytes, over the limit of {MAX_HEADER_BYTES:,}")


def check_tensor_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise LimitError(f"there are more than {MAX_TENSORS:,} tensors, which is the limit")


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise LimitError(f"it holds more than {MAX_VALUES:,} values, which is the limit")


def too_deep() -> LimitError:
    return LimitError(f"its containers nest deeper than the limit of {MAX_DEPTH}")


def check_growth(loaded_bytes: int, stored_bytes: int) -> None:
    if loaded_bytes > MAX_GROWTH * stored_bytes + FREE_BYTES:
        raise LimitError(
            f"its tensors are overlapping views of {stored_bytes:,} stored bytes, and would take "
            f"{loaded_bytes:,} bytes once loaded, over the limit of {MAX_GROWTH} times as many; "
            "checkpoint.open gives them without copies"
        )
