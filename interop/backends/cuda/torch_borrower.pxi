# torch as a borrower, which `borrowers.py` describes.

from interop.backends.cuda import driver, torch_streams


class _TorchBorrower:
    """`record_stream` and `non_blocking=True` tell only torch's allocators, so any of its streams
    may be reading our memory."""

    hides_streams = False

    def has_started(self):
        return torch_streams.started_torch() is not None

    def fences(self, device):
        ordinals = [device.index] if device.type == "cuda" else driver.active_ordinals()
        events = []
        for ordinal in ordinals:
            for handle in (0, *torch_streams.pooled_handles(ordinal)):
                # Another thread may start a capture at any moment. Asking whether the stream is
                # idle would then spoil it, but an event that is never asked about does not.
                stream = lasting_stream(handle, ordinal)
                if stream.is_blocked():
                    return None
                events.append(stream.record())
                if stream.is_blocked():
                    return None
        return events


TORCH = _TorchBorrower()
