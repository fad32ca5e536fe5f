"""Calls a JAX function from torch, with gradients that flow through it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch

import interop


def from_jax(function: Callable[..., jax.Array]) -> Callable[..., torch.Tensor]:
    class InJax(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: torch.Tensor) -> torch.Tensor:
            # JAX gets copies, so what it saves is safe from torch's later writes.
            result, ctx.pull_back = jax.vjp(function, *interop.convert(inputs, "jax"))
            return interop.convert(result, like=inputs)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return interop.convert(ctx.pull_back(interop.convert(gradient, "jax")), like=gradient)

    return InJax.apply


@from_jax
@jax.jit
def layer(x: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.tanh(x @ weights)


def main() -> None:
    torch.manual_seed(0)
    x, weights = torch.randn(4, 3, requires_grad=True), torch.randn(3, 2, requires_grad=True)
    through_jax = torch.autograd.grad(layer(2 * x, weights).square().sum(), (x, weights))
    in_torch = torch.autograd.grad(torch.tanh(2 * x @ weights).square().sum(), (x, weights))
    torch.testing.assert_close(through_jax, in_torch)
    print("the gradients through JAX match torch's own")


if __name__ == "__main__":
    main()
