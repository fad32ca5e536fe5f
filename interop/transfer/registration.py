"""Tells the earlier layers about pickling and shared memory, which are imported at first use."""

import os
import threading
from importlib import import_module

from interop.core.native import declare_allocator, declare_serializer

_PICKLING, _HANDLES = "interop.transfer.pickling", "interop.transfer.handles"


def _finish_imports() -> None:
    """A forked child waits for ever for a module that another thread was importing, as a pool's
    does to load its first tensor. Importing them now also keeps one from starting, and
    changes nothing outside this package."""
    if threading.active_count() > 1:
        import_module(_PICKLING)
        import_module(_HANDLES)


declare_serializer(lambda: import_module(_PICKLING))
declare_allocator("shared", lambda: import_module(_HANDLES).allocator())
os.register_at_fork(before=_finish_imports)
