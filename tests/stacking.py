"""Random items for the tests of stack and concat on every device, and NumPy's answer."""

import numpy as np

from tests.support import numpy_dtype

# Each casts exactly to any other of its row, for the small integers that they hold.
TYPES = ["uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def scrambled(rng, values):
    """The same values, with axes in any order, with gaps, and backwards."""
    order = rng.permutation(values.ndim)
    steps = rng.choice([1, 1, 1, 2, -1], values.ndim)
    memory = np.zeros([values.shape[k] * abs(steps[k]) for k in order], values.dtype)
    view = memory.transpose(np.argsort(order))[(*(slice(None, None, int(s)) for s in steps), ...)]
    view[...] = values
    return view


def expected(items, new_axis, axis, dtype, pad=None):
    items = [np.expand_dims(item, axis) if new_axis else item for item in items]
    largest = np.max([item.shape for item in items], axis=0)
    filled = []
    for item in items:
        largest[axis] = item.shape[axis]
        filled.append(np.full(largest, 0 if pad is None else pad, dtype))
        filled[-1][tuple(map(slice, item.shape))] = item.astype(dtype)
    return np.concatenate(filled, axis)


def random_case(seed, types=TYPES):
    """Whether to stack, the items, the options, and the result."""
    rng = np.random.default_rng(seed)
    new_axis, ragged, casts = rng.random(3) < (0.5, 0.4, 0.4)
    sizes = [0, 1, 1, 2, 3, 3, 5, 8, 17, 40, 130]
    while np.prod(shape := rng.choice(sizes, rng.integers(not new_axis, 4))) > 3000:
        pass
    ndim = len(shape) + int(new_axis)
    axis = int(rng.integers(-ndim, ndim))
    dtype, items = numpy_dtype(rng.choice(types)), []
    for _ in range(rng.choice([1, 2, 3, 4, 7, 20])):
        own = rng.integers(0, shape + 2) if ragged else shape.copy()
        if not new_axis:
            own[axis] = rng.choice([0, 1, 1, 2, 9])
        values = np.asarray(rng.integers(0, 100, tuple(own)))
        values = values.astype(numpy_dtype(rng.choice(types)) if casts else dtype)
        items.append(scrambled(rng, values) if rng.random() < 0.5 else values)
    options = {"axis": axis, "pad": 101 if ragged else None, "dtype": dtype.name if casts else None}
    return bool(new_axis), items, options, expected(items, new_axis, axis, dtype, options["pad"])
