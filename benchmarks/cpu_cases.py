"""Awkward copies: those of everyday work, and seeded random ones."""

import math
import random
from dataclasses import dataclass

import interop
from interop.bench.cases import Case

ELEMENT_BYTES = {"uint8": 1, "float16": 2, "float32": 4, "float64": 8, "complex128": 16}
CAST_TO = ("uint8", "int32", "float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class ViewCase(Case):
    """The view leaves out `skips` leading positions of each axis, and is broadcast to `repeats`."""

    skips: tuple[int, ...] = ()
    repeats: tuple[int, ...] = ()

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(
            slice(skip, None, step) if step > 0 else slice(None, skip - 1 if skip else None, step)
            for skip, step in zip(self.skips, self.steps, strict=True)
        )

    def source(self, dense: interop.Tensor) -> interop.Tensor:
        view = dense[self.index]
        shape = tuple(size * count for size, count in zip(view.shape, self.repeats, strict=True))
        return view.broadcast_to(shape).permute(*self.axes)


_ROTATE, _TO_PATCHES = (1, 0, 2), (0, 2, 4, 1, 3, 5)
EVERYDAY = (
    Case("rotate RGB uint8", "uint8", (4000, 6000, 3), _ROTATE, steps=(1, -1, 1)),
    Case("rotate RGB float32", "float32", (2000, 3000, 3), _ROTATE, steps=(-1, 1, 1)),
    Case("CHW float32 to HWC uint8", "float32", (3, 3000, 3000), (1, 2, 0), "uint8"),
    Case("transpose uint8", "uint8", (8001, 7003), (1, 0)),
    Case("transpose float16", "float16", (5000, 6001), (1, 0)),
    Case("reverse an int16 volume", "int16", (300, 310, 330), (2, 1, 0)),
    Case("reverse an int16 volume", "int16", (256, 512, 256), (2, 1, 0)),
    Case("OIHW to HWIO", "float32", (1024, 2048, 3, 3), (2, 3, 1, 0)),
    Case("16x16 patches", "float16", (200, 3, 14, 16, 14, 16), _TO_PATCHES),
    Case("14x14 patches", "float16", (200, 3, 16, 14, 16, 14), _TO_PATCHES),
)


def _random_shape(rng: random.Random, count: float) -> list[int]:
    """Two to six axes, perhaps one of them channels, and all powers of two or of any size."""
    channels = [rng.choice([2, 3, 3, 4, rng.randint(5, 24)])] if rng.random() < 0.5 else []
    weights = [rng.uniform(1, 3) for _ in range(rng.randint(2, 6) - len(channels))]
    in_powers, left = rng.random() < 0.3, count / math.prod(channels)
    shape = []
    for done, weight in enumerate(weights):
        size = left ** (weight / sum(weights[done:]))
        shape.append(max(2, round(2 ** round(math.log2(size)) if in_powers else size)))
        left /= shape[-1]
    place = rng.choice([0, len(shape), len(shape), rng.randint(0, len(shape))])
    return shape[:place] + channels + shape[place:]


def random_case(seed: int, nbytes: int) -> ViewCase:
    """A copy whose two operands have about `nbytes` each, on average."""
    rng = random.Random(seed)
    dtype = rng.choice(list(ELEMENT_BYTES))
    cast = rng.choice(CAST_TO) if rng.random() < 0.25 and dtype != "complex128" else dtype
    shape = _random_shape(rng, 2 * nbytes / (ELEMENT_BYTES[dtype] + interop.DType(cast).itemsize))
    ndim = len(shape)
    steps, skips, repeats = [1] * ndim, [0] * ndim, [1] * ndim
    notes = [dtype if cast == dtype else f"{dtype} to {cast}"]
    for change, chance in {"step": 0.2, "flip": 0.3, "crop": 0.2, "broadcast": 0.1}.items():
        if rng.random() >= chance:
            continue
        axis = rng.randrange(ndim)
        notes.append(f"{change} {axis}")
        if change == "step":
            steps[axis], shape[axis] = 2, 2 * shape[axis]
        elif change == "flip":
            steps[axis] *= -1
        elif change == "crop":
            skips[axis] = rng.randint(1, 3)
            shape[axis] += skips[axis]
        else:
            repeats[axis] = (shape[axis] - skips[axis]) // abs(steps[axis])
            shape[axis], steps[axis], skips[axis] = 1, 1, 0
    axes = rng.sample(range(ndim), ndim)
    while axes == sorted(axes) and notes == [dtype]:
        rng.shuffle(axes)
    kind = ", ".join([*notes, f"axes {''.join(map(str, axes))}"])
    return ViewCase(
        kind,
        dtype,
        tuple(shape),
        tuple(axes),
        cast=cast,
        steps=tuple(steps),
        dst_offset=rng.choice([0, 16]),
        skips=tuple(skips),
        repeats=tuple(repeats),
    )
