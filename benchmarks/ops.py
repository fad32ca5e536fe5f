"""`custom_op` and `bridge` beside glue that is written by hand: `python -m benchmarks.ops`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.experimental.buffer_callback import buffer_callback

import interop
from benchmarks.timing import SPIN_SECONDS, best_times, touch_free_memory

LARGE = 16 << 20  # float32 values in 64 MiB.


def report(label: str, times: dict[str, float], target: float | None = None) -> None:
    ours = times.pop("interop")
    for peer, theirs in times.items():
        verdict = (
            f"target {target}x: {'met' if theirs >= target * ours else 'MISSED'}" if target else ""
        )
        print(
            f"{label:<38}{ours * 1e6:10.1f} us{theirs * 1e6:10.1f} us{theirs / ours:6.2f}x  "
            f"{peer:<26}{verdict}"
        )
        label, target = "", None


@interop.custom_op(results=lambda x: x)
def scale(out: interop.Tensor, x: interop.Tensor, *, factor: float) -> None:
    np.multiply(x.numpy(), factor, out=out.numpy())


scale.backward(lambda grad, x, *, factor: scale(grad, factor=factor))


def under_jit(label: str, size: int, rounds: int) -> None:
    def in_place(context: object, out: Any, x: Any) -> None:
        np.multiply(np.asarray(x), 2.0, out=np.asarray(out))

    x = jnp.ones(size)
    functions = {
        "interop": jax.jit(lambda x: scale(x, factor=2.0)),
        "pure_callback": jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x) * 2.0, x, x)),
        "bare buffer_callback": jax.jit(buffer_callback(in_place, x)),
    }
    assert all(function(x).sum() == 2 * size for function in functions.values())
    calls = {name: lambda f=f: f(x).block_until_ready() for name, f in functions.items()}
    report(f"under jit, {label}", best_times(calls, rounds), 3)


@torch.library.custom_op("benchmark::scale", mutates_args=())
def by_hand(x: torch.Tensor, factor: float) -> torch.Tensor:
    x, out = x.detach().contiguous(), torch.empty(x.shape, dtype=x.dtype)
    np.multiply(x.numpy(), factor, out=out.numpy())
    return out


by_hand.register_autograd(
    lambda ctx, grad: (by_hand(grad, ctx.factor), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
)


def eager_torch(label: str, x: torch.Tensor, rounds: int) -> None:
    calls = {
        "interop": lambda: scale(x, factor=2.0),
        "torch.library.custom_op": lambda: by_hand(x, 2.0),
    }
    assert torch.equal(*(call() for call in calls.values()))
    report(f"eager torch, {label}", best_times(calls, rounds), 1)


def with_convert(function: Any) -> Any:
    """A JAX function in torch's autograd, by `convert` alone."""

    class InJax(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: torch.Tensor) -> Any:
            result, ctx.pull_back = jax.vjp(function, *interop.convert(inputs, "jax"))
            return interop.convert(result, like=inputs)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, gradient: torch.Tensor) -> Any:
            return interop.convert(ctx.pull_back(interop.convert(gradient, "jax")), like=gradient)

    return InJax.apply


def bridged(label: str, function: Any, *shapes: tuple[int, ...]) -> None:
    inputs = [(torch.randn(shape) / 8).requires_grad_() for shape in shapes]
    gradient = torch.randn(shapes[0])
    functions = {
        "interop": interop.bridge(function, "jax"),
        "convert and jax.vjp": with_convert(jax.jit(function)),
    }
    calls = {
        name: lambda f=f: torch.autograd.grad(f(*inputs), inputs, gradient)
        for name, f in functions.items()
    }
    torch.testing.assert_close(*(call() for call in calls.values()), rtol=1e-3, atol=1e-2)
    report(f"bridge, 64 MiB, {label}", best_times(calls, 7, pause=SPIN_SECONDS), 2)


if __name__ == "__main__":
    touch_free_memory(1 << 30)
    print(f"{'':<38}{'interop':>13}{'peer':>13}")
    under_jit("64 bytes", 16, 300)
    under_jit("64 MiB", LARGE, 9)
    eager_torch("64 bytes", torch.ones(16), 300)
    eager_torch("64 bytes, requires grad", torch.ones(16, requires_grad=True), 300)
    eager_torch("64 MiB", torch.ones(LARGE), 9)
    bridged("tanh(x @ w)", lambda x, w: jnp.tanh(x @ w), (LARGE // 64, 64), (64, 64))
    bridged("tanh(x) * x", lambda x: jnp.tanh(x) * x, (LARGE,))
