"""Runs a kernel on its caller's memory, and on its caller's stream."""

import gc
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from interop.api import borrow, empty
from interop.core.host_memory import ask_for_huge_pages
from interop.core.native import Buffer, Device, Tensor, revoke
from interop.errors import DeviceError, ExchangeError
from interop.ops.calls import Call

CPU = Device("cpu")
_HUGE_PAGES_FROM = 4 << 20  # As in NumPy.


def common_device(call: Call, tensors: Sequence[Tensor]) -> Device:
    devices = {CPU if tensor.device.type == "pinned" else tensor.device for tensor in tensors}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise DeviceError(f"the inputs of {call.name} must be on one device, but are on {names}")
    return devices.pop()


def _launch(call: Call, tensors: list[Tensor], count: int, stream: Any) -> None:
    outputs = tensors[:count]
    for output in outputs:
        if output.nbytes >= _HUGE_PAGES_FROM and stream is None:
            ask_for_huge_pages(output.data_ptr, output.nbytes)
    call.run(outputs, tensors[count:], stream)


def run(
    call: Call,
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    stream: Any = None,
    *,
    lend_outputs: bool = True,
) -> None:
    """For arrays that can be kept alive. `stream` is CuPy's current one, or None on the host.

    Outputs need no loan if they are host Tensors that may stay writable.
    """
    loans: list[AbstractContextManager[Tensor]] = []
    if lend_outputs:
        loans = [borrow(each, write=True, copy=False, stream=stream) for each in outputs]
    loans += [borrow(each, order="C", stream=stream) for each in inputs]
    lent: list[Tensor] = []
    try:
        for loan in loans:
            lent.append(loan.__enter__())
        _launch(call, lent if lend_outputs else [*outputs, *lent], len(outputs), stream)
    finally:
        for loan in loans[: len(lent)]:  # An ExitStack would add a fifth to a small call.
            loan.__exit__(None, None, None)


def run_on_stream(
    call: Call, outputs: Sequence[Any], inputs: Sequence[Any], device: Device, handle: int
) -> None:
    with ExitStack() as stack:
        run(call, outputs, inputs, enter_stream(stack, device, handle))


class _ForeignStream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def enter_stream(stack: ExitStack, device: Device, handle: int) -> Any:
    """Makes a device and another framework's stream CuPy's current ones, and returns the stream."""
    import cupy

    stack.enter_context(cupy.cuda.Device(device.index))
    stream = cupy.cuda.Stream.from_external(_ForeignStream(handle)) if handle else None
    return stack.enter_context(stream or cupy.cuda.Stream.null)


def run_and_revoke(call: Call, tensors: list[Tensor], count: int, stream: Any = None) -> None:
    """For memory that its owner reuses as soon as we return. The first `count` are the outputs."""
    try:
        _launch(call, tensors, count, stream)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # The kernel's variables may view the memory.
        _revoke_all(tensors, stream)
        raise
    if _revoke_all(tensors, stream):
        raise ExchangeError(
            f"the kernel of {call.name} kept a view of one of its arguments, whose memory JAX "
            "reuses once the call returns; keep a copy"
        )


def _revoke_all(tensors: list[Tensor], stream: Any) -> bool:
    """Makes every Tensor over this memory unusable. Returns whether a view was still alive."""
    buffers = [buffer for tensor in tensors if (buffer := revoke(tensor)) is not None]
    if buffers and stream is not None:
        _finish_releases(stream)
    return bool(buffers) and _revoke_views(buffers)


def _finish_releases(stream: Any) -> None:
    """If the kernel gave us back a view, such as `out.cupy()`, we hold it until its work ends."""
    empty(0, "uint8", device="cuda")  # Any call on the GPU polls the queue of releases.
    stream.synchronize()
    empty(0, "uint8", device="cuda")


def _revoke_views(buffers: list[Buffer]) -> bool:
    probes = [Tensor.from_buffer(buffer, "uint8", 0) for buffer in buffers]
    # A view may be garbage in a cycle, as after Numba compiles. Young garbage is quick to find.
    for generation in range(3):
        gc.collect(generation)
        if all(probe.buffer.describe().has_single_reference for probe in probes):
            return False
    del probes
    views = [each for each in gc.get_referrers(*buffers) if type(each) is Tensor]
    for view in views:
        revoke(view)
    return bool(views)
