"""Work for JAX on a GPU, made of copies, so that it behaves alike on hardware and simulated."""

import functools

import jax
import numpy as np

from tests.backends.cuda import support
from tests.cudasim import xla


def stall():
    """Delays the work that JAX queues next, on the simulator until a result is asked for."""
    if support.simulated:
        xla.stall()
    else:
        _spin(jax.numpy.ones(1 << 22))


def resume():
    if support.simulated:
        xla.resume()


def values_of(array):
    resume()
    return set(np.asarray(array).ravel().tolist())


def queue_read(array):
    """Queues a late read. The function returned waits for it, and gives the distinct values."""
    stall()
    return functools.partial(values_of, array.copy())


def donate(array):
    """Writes twos, in place if it can."""
    twos = jax.device_put(np.full(array.shape, 2, array.dtype), array.device)
    return _replace(array, twos)


@jax.jit
def _spin(x):
    return jax.lax.fori_loop(0, 20_000, lambda i, total: total + x * (i % 2), x)


@functools.partial(jax.jit, donate_argnums=0, keep_unused=True)
def _replace(old, new):
    return new.copy()
