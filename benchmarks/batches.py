"""Times `take` and `scaled` beside the best of NumPy, torch and jitted JAX, and checks each result.

python -m benchmarks.batches [words that a case's name must have]

Our pool gives each call the memory of the result before. So JAX reuses its last result too, and
torch gathers into a tensor that exists. The plain copy reads and writes as many bytes, between two
warm buffers. The last column is the most memory that our call allocates beyond its result.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
from benchmarks.timing import best_times

THREADS = 2
TABLE_BYTES, TAKEN_BYTES = 512 << 20, 64 << 20
RNG = np.random.default_rng(0)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SCALE, OFFSET = (1 / (255 * DEVIATION))[:, None, None], (-MEAN / DEVIATION)[:, None, None]
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

Call = Callable[[], Any]


class Case(NamedTuple):
    ours: Call
    peers: dict[str, Call]  # The first gives the right bits.
    traffic: int  # Bytes read plus written.
    least_lead: float
    least_of_copy: float = 0


def noise(*shape: int, below: int = 256) -> np.ndarray:
    """A short random run, repeated: only the addresses matter to the time."""
    return np.resize(RNG.integers(0, below, 1_000_003, np.uint8), shape)


def jitted(function: Callable[..., Any], *arguments: object) -> Call:
    compiled = jax.jit(lambda _, *rest: function(*rest), donate_argnums=0, keep_unused=True)
    on_device = jax.device_put(arguments)
    result = jnp.zeros_like(jax.eval_shape(function, *on_device))

    def call() -> Any:
        nonlocal result
        result = compiled(result, *on_device).block_until_ready()
        return result

    return call


@functools.cache
def table() -> tuple[np.ndarray, jax.Array]:
    values = np.resize(RNG.random(1_000_003, np.float32), TABLE_BYTES // 4)
    return interop.convert(values, "numpy", copy=True), jnp.asarray(values)


def rows(row_bytes: int, dtype: str) -> Case:
    values, in_jax = (whole.reshape(-1, row_bytes // 4) for whole in table())
    index = RNG.integers(0, len(values), TAKEN_BYTES // row_bytes)
    tensor, positions = torch.from_numpy(values), torch.from_numpy(index)
    taken = tensor[positions]
    cast = taken.to(getattr(torch, dtype))  # For float32 this is `taken`, and `copy_` does nothing.
    peers = {
        "torch": lambda: cast.copy_(torch.index_select(tensor, 0, positions, out=taken)),
        "numpy": lambda: values.take(index, 0).astype(dtype, copy=False),
        "jax": jitted(lambda x, i: x[i].astype(dtype), in_jax, index.astype(np.int32)),
    }
    traffic = TAKEN_BYTES + TAKEN_BYTES // 4 * np.dtype(dtype).itemsize
    ours = functools.partial(interop.take, tensor, positions, dtype=dtype)
    return Case(ours, peers, traffic, 1.2 if dtype == "float32" else 2)


def images(picked: bool) -> Case:
    pool = noise(1024 if picked else 256, 224, 224, 3)
    index = RNG.permutation(len(pool))[:256]
    each = [pool[i] for i in index]
    tensors, (scale, offset) = interop.convert((each, (SCALE, OFFSET)), "torch")

    def stacked() -> Any:
        items = [interop.scaled(image.transpose(2, 0, 1), SCALE, OFFSET) for image in each]
        return interop.stack(items, dtype="bfloat16")

    def taken() -> Any:
        planes = interop.scaled(pool.transpose(0, 3, 1, 2), SCALE, OFFSET)
        return interop.take(planes, index, dtype="bfloat16")

    def with_torch() -> torch.Tensor:
        planes = torch.stack(tensors).permute(0, 3, 1, 2).contiguous()
        return planes.float().mul_(scale).add_(offset).bfloat16()

    def normalised(batch: Any) -> Any:
        return (batch.transpose(0, 3, 1, 2) * SCALE + OFFSET).astype(jnp.bfloat16)

    # JAX is given the images as one array of its own, which spares it the stacking.
    peers = {
        "torch": with_torch,
        "numpy": lambda: normalised(np.stack(each)),
        "jax": jitted(lambda x, i: normalised(x[i]), pool, index.astype(np.int32)),
    }
    return Case(taken if picked else stacked, peers, 3 * 256 * pool[0].size, 4, 0.7)


def block_float8() -> Case:
    height, width = 4096, 7168
    values = noise(height, width, below=127).view(jnp.float8_e4m3fn)
    scale = RNG.random((height // 128, width // 128), np.float32)
    blocks = values.reshape(height // 128, 128, width // 128, 128), scale[:, None, :, None]
    in_torch, torch_scale = interop.convert(blocks, "torch")

    def decoded(stored: Any, factor: Any) -> Any:
        return (stored.astype(np.float32) * factor).astype(jnp.bfloat16).reshape(height, width)

    peers = {
        "torch": lambda: in_torch.float().mul_(torch_scale).bfloat16().view(height, width),
        "numpy": lambda: decoded(*blocks),
        "jax": jitted(decoded, *blocks),
    }
    source = interop.scaled(values, scale, block=(128, 128), dtype="bfloat16")
    return Case(lambda: interop.convert(source, "torch"), peers, 3 * values.size, 4, 0.7)


def four_bits(block: int) -> Case:
    """MXFP4 has a power of two for 32 values, and NVFP4 a float8, times one number, for 16."""
    groups = (32 << 20) // block
    stored = noise(groups, block // 2)
    codes = interop.asarray(stored).bitcast("float4_e2m1fn", (groups, block))
    scale = (noise(groups, 1, below=20) + 100).view(
        jnp.float8_e8m0fnu if block == 32 else jnp.float8_e4m3fn
    )
    overall = 1 if block == 32 else 0.25
    in_torch, torch_scale, torch_table = interop.convert((stored, scale, E2M1), "torch")

    def decoded(library: Any, pairs: Any, factor: Any) -> Any:
        unpacked = library.stack([pairs & 15, pairs >> 4], -1).reshape(groups, block)
        factor = factor.astype(np.float32) * np.float32(overall)
        return (library.asarray(E2M1)[unpacked] * factor).astype(jnp.bfloat16)

    def with_torch() -> torch.Tensor:
        unpacked = torch.stack([in_torch & 15, in_torch >> 4], -1).view(groups, block)
        return torch_table[unpacked.int()].mul_(torch_scale.float() * overall).bfloat16()

    peers = {
        "torch": with_torch,
        "numpy": lambda: decoded(np, stored, scale),
        "jax": jitted(functools.partial(decoded, jnp), stored, scale),
    }
    factor = scale if block == 32 else interop.scaled(scale, overall)
    source = interop.scaled(codes, factor, dtype="bfloat16")
    traffic = stored.size + scale.size + 2 * codes.size
    return Case(lambda: interop.convert(source, "torch"), peers, traffic, 4, 0.7)


CASES: dict[str, Callable[[], Case]] = {
    **{
        f"rows of {size} B to {dtype}": functools.partial(rows, size, dtype)
        for dtype in ("float32", "bfloat16")
        for size in (256, 1024, 4096, 16384)
    },
    "stack 256 images, normalised": lambda: images(picked=False),
    "take 256 images, normalised": lambda: images(picked=True),
    "decode block float8": block_float8,
    "decode MXFP4": lambda: four_bits(32),
    "decode NVFP4": lambda: four_bits(16),
}


def extra_bytes(case: Case) -> int:
    """Checks the result too."""
    counted = interop.memory.Statistics("pool")
    with interop.memory.use(counted):
        result = interop.asarray(case.ours())
    if result.tobytes() != interop.asarray(next(iter(case.peers.values()))()).tobytes():
        raise AssertionError("the result is wrong")
    return counted.peak_bytes - result.nbytes


def against(ratio: float, least: float) -> str:
    return f"{ratio:.2f}" + (f" {'>=' if ratio >= least else '<'} {least}" if least else "")


def main() -> None:
    interop.set_num_threads(THREADS)
    torch.set_num_threads(THREADS)
    names = ("interop", "copy", "torch", "numpy", "jax")
    heading = "".join(f"{name:>9}" for name in names)
    print(f"{'ms a call':<32}{heading}{'lead':>14}{'of a copy':>14}{'KiB':>7}")
    for name, make in CASES.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        case = make()
        extra = extra_bytes(case)
        sides = [interop.asarray(noise(case.traffic // 2), copy=True) for _ in range(2)]
        quick = {"interop": case.ours, "copy": functools.partial(interop.copy, *sides)}
        times = best_times(quick, rounds=9, pause=0.005) | best_times(case.peers, 2, pause=0.005)
        best = min(case.peers, key=times.__getitem__)  # It gets as many turns as we had.
        times[best] = min(times[best], best_times({best: case.peers[best]}, 7, pause=0.005)[best])
        lead = min(times[peer] for peer in case.peers) / times["interop"]
        of_copy = times["copy"] / times["interop"]
        cells = "".join(f"{times[column] * 1e3:>9.2f}" for column in names)
        verdicts = f"{against(lead, case.least_lead):>14}{against(of_copy, case.least_of_copy):>14}"
        print(f"{name:<32}{cells}{verdicts}{extra >> 10:>7}", flush=True)


if __name__ == "__main__":
    main()
