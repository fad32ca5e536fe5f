from collections.abc import Sequence

from interop.core.native import Allocator, Device, Tensor

def flatten(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]]: ...
def unflatten(
    data: Tensor,
    dtype: object,
    shape: Sequence[int],
    axes: Sequence[int],
    packed: bool,
    readonly: bool,
) -> Tensor: ...
def view_frame(frame: object) -> Tensor: ...
def copy_of(tensor: Tensor, allocator: Allocator | None, device: Device | None) -> Tensor: ...
