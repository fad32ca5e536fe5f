"""Trains a Flax block inside a torch model, with torch's optimizer."""

import flax.linen as nn
import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict, unflatten_dict

import interop

WIDTH, STEPS, LEARNING_RATE = 16, 40, 0.05


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x)))
        return x + nn.Dense(WIDTH)(hidden)


class FlaxModule(torch.nn.Module):
    """torch owns the weights, so optimizers and `state_dict` see them as they do any others."""

    def __init__(self, module, params):
        super().__init__()
        weights = interop.convert(flatten_dict(params, sep="/"), "torch", device="cpu")
        self.weights = torch.nn.ParameterDict(weights)
        self.function = interop.bridge(
            lambda flat, x: module.apply({"params": unflatten_dict(flat, sep="/")}, x), "jax"
        )

    def forward(self, x):
        return self.function(dict(self.weights.items()), x)


def train_in_torch(model, x, y):
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(x), y)).backward()
        optimizer.step()
        yield loss.item()


def train_in_jax(params, x, y):
    """The same model with no torch, to compare."""

    def loss(params):
        first, block, last = params
        hidden = Block().apply({"params": block}, x @ first["weight"].T + first["bias"])
        return ((hidden @ last["weight"].T + last["bias"] - y) ** 2).mean()

    with_gradients = jax.jit(jax.value_and_grad(loss))
    for _ in range(STEPS):
        value, gradients = with_gradients(params)
        params = jax.tree.map(lambda p, g: p - LEARNING_RATE * g, params, gradients)
        yield value.item()


def main():
    torch.manual_seed(0)
    x = torch.randn(64, 4)
    y = x[:, :1] * x[:, 1:2]
    params = Block().init(jax.random.key(0), np.ones((1, WIDTH), "float32"))["params"]
    first, last = torch.nn.Linear(4, WIDTH), torch.nn.Linear(WIDTH, 1)
    start = interop.convert((first.state_dict(), params, last.state_dict()), "jax")

    model = torch.nn.Sequential(first, FlaxModule(Block(), params), last)
    losses = list(train_in_torch(model, x, y))
    expected = list(train_in_jax(start, *interop.convert((x, y), "jax")))
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    print(f"the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}, as it does in JAX alone")


if __name__ == "__main__":
    main()
