"""One RMSNorm in C, with its backward, trains a model under both torch.compile and jax.jit."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop

SOURCE = """
#include <math.h>

static float inverse_rms(const float* x, long width, float eps) {
  float sum = 0;
  for (long i = 0; i < width; i++) sum += x[i] * x[i];
  return 1 / sqrtf(sum / width + eps);
}

void forward(float* y, const float* x, const float* gain, long rows, long width, float eps) {
  for (; rows--; y += width, x += width) {
    float r = inverse_rms(x, width, eps);
    for (long i = 0; i < width; i++) y[i] = x[i] * r * gain[i];
  }
}

void backward(float* dx, float* dgain, const float* dy, const float* x, const float* gain,
              long rows, long width, float eps) {
  for (long i = 0; i < width; i++) dgain[i] = 0;
  for (; rows--; dx += width, dy += width, x += width) {
    float r = inverse_rms(x, width, eps), dot = 0;
    for (long i = 0; i < width; i++) dot += dy[i] * gain[i] * x[i];
    for (long i = 0; i < width; i++) {
      dx[i] = r * (dy[i] * gain[i] - x[i] * r * r * dot / width);
      dgain[i] += dy[i] * x[i] * r;
    }
  }
}
"""
EPS, STEPS, LEARNING_RATE = 1e-6, 30, 0.05


def compile_library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rmsnorm.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-lm", "-o", str(path)]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        library = ctypes.CDLL(str(path))
    for function, pointers in (library.forward, 3), (library.backward, 5):
        function.argtypes = [ctypes.c_void_p] * pointers + [ctypes.c_long] * 2 + [ctypes.c_float]
        function.restype = None
    return library


library = compile_library()


def launch(function, tensors, x, eps):
    if x.device != "cpu":
        raise ValueError(f"this RMSNorm runs on the CPU, not on {x.device}")
    function(*(tensor.data_ptr for tensor in tensors), x.size // x.shape[-1], x.shape[-1], eps)


def checked_result(x, gain):
    """C checks nothing, so this is the place to."""
    if x.dtype != "float32" or gain.dtype != "float32" or gain.shape != x.shape[-1:]:
        raise ValueError(f"rms_norm takes float32 rows and a gain for each column, not {x}, {gain}")
    return x


@interop.custom_op(results=checked_result)
def rms_norm(y, x, gain, *, eps=EPS):
    launch(library.forward, (y, x, gain), x, eps)


@interop.custom_op(results=lambda dy, x, gain: (x, gain))
def rms_norm_gradients(dx, dgain, dy, x, gain, *, eps):
    launch(library.backward, (dx, dgain, dy, x, gain), x, eps)


rms_norm.backward(rms_norm_gradients)


def loss(params, x, y, norm, tanh):
    hidden = norm(x @ params["first"], params["gain"])
    return ((tanh(hidden) @ params["last"] - y) ** 2).mean()


def train_in_torch(problem, norm, prepare):
    params, x, y = interop.convert(problem, "torch", copy=True)
    optimizer = torch.optim.SGD([each.requires_grad_() for each in params.values()], LEARNING_RATE)
    model = prepare(lambda params: loss(params, x, y, norm, torch.tanh))
    for _ in range(STEPS):
        optimizer.zero_grad()
        (value := model(params)).backward()
        optimizer.step()
        yield value.item()


def train_in_jax(problem, norm):
    @jax.jit
    def step(params, x, y):
        value, gradients = jax.value_and_grad(loss)(params, x, y, norm, jnp.tanh)
        return value, jax.tree.map(lambda p, g: p - LEARNING_RATE * g, params, gradients)

    params, x, y = interop.convert(problem, "jax", device="cpu")
    for _ in range(STEPS):
        value, params = step(params, x, y)
        yield value.item()


def torch_norm(x, gain):
    return torch.nn.functional.rms_norm(x, gain.shape, gain, EPS)


def jax_norm(x, gain):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPS) * gain


def report(name, ours, theirs):
    ours, theirs = list(ours), list(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    print(f"{name}: the loss fell from {ours[0]:.2f} to {ours[-1]:.2f}, as with its own RMSNorm")


def main():
    rng = np.random.default_rng(0)
    shapes = (8, 32), (32, 1), (64, 8)
    first, last, x = (rng.standard_normal(shape, np.float32) for shape in shapes)
    params = {"first": first, "gain": np.ones(32, np.float32), "last": last / 4}
    problem = params, x, np.sin(x[:, :1])

    compiled = train_in_torch(problem, rms_norm, torch.compile(fullgraph=True))
    report("torch.compile", compiled, train_in_torch(problem, torch_norm, lambda model: model))
    report("jax.jit", train_in_jax(problem, rms_norm), train_in_jax(problem, jax_norm))


if __name__ == "__main__":
    main()
