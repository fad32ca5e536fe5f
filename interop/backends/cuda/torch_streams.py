"""The streams that torch works on, found through its public calls. torch is never imported here."""

import sys
from functools import cache
from typing import Any

# torch hands out the 32 streams of each priority in turn. Two rounds also catch any that another
# thread took during the first.
_DRAWS = 64


def started_torch() -> Any:
    """The module, if it has started CUDA. Otherwise None."""
    torch = sys.modules.get("torch")
    is_initialized = getattr(getattr(torch, "cuda", None), "is_initialized", None)
    return torch if is_initialized is not None and is_initialized() else None


def current_handle(ordinal: int) -> int | None:
    torch = started_torch()
    return None if torch is None else int(torch.cuda.current_stream(ordinal).cuda_stream)


@cache
def pooled_handles(ordinal: int) -> frozenset[int]:
    """Every stream that `torch.cuda.Stream()` can give. torch makes them together, for good."""
    stream = started_torch().cuda.Stream
    least, greatest = stream.priority_range()
    return frozenset(
        stream(ordinal, priority).cuda_stream
        for priority in range(greatest, least + 1)
        for _ in range(_DRAWS)
    )


def as_cuda_stream(spec: Any) -> Any:
    """A torch stream as a `torch.cuda.Stream`, which `torch.accelerator`'s is not. Else None."""
    torch: Any = sys.modules.get("torch")
    if not issubclass(type(spec), getattr(torch, "Stream", ())) or spec.device.type != "cuda":
        return None
    if isinstance(spec, torch.cuda.Stream):
        return spec
    return torch.cuda.Stream(
        stream_id=spec.stream_id, device_index=spec.device_index, device_type=spec.device_type
    )
