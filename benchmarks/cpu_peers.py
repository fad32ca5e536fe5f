"""Each library's usual way to make a case's copy into a destination that already exists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

import interop
from interop.bench.cases import Case


@dataclass(frozen=True)
class Contender:
    run: Callable[[], object]
    result: Callable[[], Any]


def as_arrays(case: Case, dst: interop.Tensor, dense: interop.Tensor) -> tuple[Any, Any]:
    """Small operands get NumPy's own memory, since one over another's takes longer to check."""
    if dense.nbytes > 1 << 20:
        return dst.numpy(), case.source(dense).numpy()
    view = dense.numpy().copy()[case.index].transpose(case.axes)
    return np.empty(dst.shape, dst.numpy().dtype), np.broadcast_to(view, dst.shape)


def with_interop(case: Case, dst: interop.Tensor, dense: interop.Tensor) -> Contender:
    out, src = as_arrays(case, dst, dense)
    return Contender(partial(interop.copy, out, src), lambda: out)


def with_numpy(case: Case, dst: interop.Tensor, dense: interop.Tensor) -> Contender:
    out, src = as_arrays(case, dst, dense)
    return Contender(partial(np.copyto, out, src, casting="unsafe"), lambda: out)


def with_torch(case: Case, dst: interop.Tensor, dense: interop.Tensor) -> Contender:
    """It has no negative strides, so a flip is a copy of its own."""
    out = interop.convert(dst, "torch", copy=False)
    positions = [range(size)[part] for size, part in zip(dense.shape, case.index, strict=False)]
    forward = tuple(slice(min(r[0], r[-1]), max(r[0], r[-1]) + 1, abs(r.step)) for r in positions)
    src = interop.convert(dense, "torch", copy=False)[forward]
    flips = [axis for axis, step in enumerate(case.steps) if step < 0]
    if not flips:
        return Contender(partial(out.copy_, src.permute(case.axes)), dst.numpy)
    return Contender(lambda: out.copy_(src.flip(flips).permute(case.axes)), dst.numpy)


def with_jax(case: Case, dst: interop.Tensor, dense: interop.Tensor) -> Contender:
    """Compiled, with the last result donated so that its memory is written again."""

    @partial(jax.jit, donate_argnums=0, keep_unused=True)
    def step(_: jax.Array, array: jax.Array) -> jax.Array:
        values = array[case.index].transpose(case.axes).astype(case.dst_dtype)
        return jax.numpy.broadcast_to(values, dst.shape)

    jax.config.update("jax_enable_x64", True)
    src = interop.convert(dense, "jax")
    out = jax.numpy.zeros(dst.shape, case.dst_dtype)

    def run() -> None:
        nonlocal out
        out = step(out, src).block_until_ready()

    return Contender(run, lambda: np.array(out))


PEERS = {"NumPy": with_numpy, "torch": with_torch, "JAX": with_jax}
