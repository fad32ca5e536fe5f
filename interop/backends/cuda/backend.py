"""The way into the CUDA backend. Unlike the rest, it can be imported with no CUDA installed."""

from interop.backends.cuda import driver
from interop.core.native import Backend


def load() -> Backend:
    driver.start()
    from interop.backends.cuda import context, native

    context.connect()
    native.connect()
    return native.BACKEND
