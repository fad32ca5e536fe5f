"""Every producer, dtype, layout and `copy` into one consumer: `python -m ... CONSUMER`.

What should happen is worked out here from the frameworks' measured behaviour, never from the
adapters. Each cell is named before it runs, so that an abort says where.
"""

import collections
import faulthandler
import functools
import json
import sys
import traceback
import warnings
from dataclasses import dataclass

import jax
import ml_dtypes
import numpy as np
import onnxruntime
import pyarrow as pa

import interop
from tests.frameworks.natives import BITS, NATIVES, release
from tests.support import aligned, numpy_dtype

DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(
        name
        for name in dir(ml_dtypes)
        if name.startswith(("float8", "float6", "float4", "complex"))
    ),
]


def read_only(array):
    array.flags.writeable = False
    return array


def in_records(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


# Each takes an aligned 4x6 array.
LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "three axes permuted": lambda a: a.reshape(2, 2, 6).transpose(2, 0, 1),
    "stepped": lambda a: a[::2],
    "column": lambda a: a[:, 0],
    "reversed": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.ndarray((4, 6), a.dtype, a.view(np.uint8), 0, (0, a.itemsize)),
    "offset": lambda a: a[1:],
    "misaligned": lambda a: aligned(a, 1),
    "unit axis": lambda a: a[::-1][3:],
    "odd length": lambda a: a[0, :5],
    "0-d": lambda a: a[0, 0, ...],
    "empty": lambda a: a[:0],
    "read-only": read_only,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()) if a.dtype.isbuiltin == 1 else a,
    "field": in_records,
}
PLAIN = ("contiguous", "odd length", "0-d", "empty")
STRIDED = (*PLAIN, "transposed", "three axes permuted", "stepped", "column", "broadcast", "offset")
PRODUCED = {
    "numpy": tuple(LAYOUTS),
    "torch": (*STRIDED, "misaligned"),
    "jax": PLAIN,
    "tensorflow": PLAIN,
    "pyarrow": (*STRIDED, "misaligned", "read-only"),
    "onnxruntime": PLAIN,
}
IMMUTABLE = ("jax", "tensorflow", "pyarrow")
# Recent releases of JAX have these, but not in DLPack. We read them, and do not make them.
ONLY_FROM_JAX = ("float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu", "complex32")


def sample(name):
    dtype = numpy_dtype(name)
    raw = np.random.default_rng(0).integers(0, 256, 24 * dtype.itemsize, np.uint8)
    bits = 1 if name == "bool" else 6 if name.startswith("float6") else BITS.get(name, 8)
    return aligned((raw & (2**bits - 1)).view(dtype).reshape(4, 6))


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception:
        return None


@functools.cache
def holds(framework, dtype):
    if (framework, dtype) == ("torch", "float8_e5m3fnu"):
        return False  # Recent releases have it, but DLPack has no code for it.
    return attempt(NATIVES[framework].make, sample(dtype)) is not None


@functools.cache
def operation_for(framework, dtype):
    native = NATIVES[framework]
    works = (op for op in native.operations if attempt(op, native.make(sample(dtype))) is not None)
    return next(works, None)


@dataclass
class Source:
    framework: str
    obj: object
    values: np.ndarray
    memory: np.ndarray  # Has the strides, byte order and permissions of `obj`.
    address: int

    @property
    def dtype(self):
        return self.values.dtype.name


def sources(dtype):
    for framework, layouts in PRODUCED.items():
        native = NATIVES[framework]
        for layout in layouts if holds(framework, dtype) else ():
            array = LAYOUTS[layout](sample(dtype))
            if is_packed(framework, dtype) and not fits_torch(framework, dtype, array.shape):
                continue
            obj = native.make(array)
            values = array.astype(numpy_dtype(dtype), order="C")
            memory = values if layouts is PLAIN or is_packed(framework, dtype) else array
            yield layout, Source(framework, obj, values, memory, native.address(obj))
    if holds("pyarrow", dtype):
        values = sample(dtype).ravel()
        obj = pa.array(values)
        address = obj.buffers()[1].address + 3 * values.itemsize
        yield "array", Source("an Arrow array", obj[3:], values[3:], read_only(values), address)


def is_packed(framework, dtype):
    if framework == "torch":
        return dtype == "float4_e2m1fn"
    return dtype in BITS and framework in ("jax", "onnxruntime")


def fits_torch(framework, dtype, shape):
    """torch's float4 comes in pairs."""
    return (framework, dtype) != ("torch", "float4_e2m1fn") or (shape and shape[-1] % 2 == 0)


def can_share(source, consumer):
    memory, dtype = source.memory, source.dtype
    steps = [step for step, size in zip(memory.strides, memory.shape, strict=True) if size > 1]
    if not memory.dtype.isnative:
        return False
    if source.framework == consumer:
        return True
    if source.framework == "jax" and "int" in dtype and dtype in BITS:
        return False  # JAX has no DLPack export for these.
    if is_packed(source.framework, dtype) != is_packed(consumer, dtype):
        return False
    if any(step % memory.itemsize for step in steps):
        return False
    if consumer == "jax":
        by_step = memory.transpose(np.argsort(memory.strides)[::-1])
        keeps_layouts = (0, 5, 3) <= release(jax) < (0, 6, 1) or release(jax) >= (0, 8)
        is_dense = (by_step if keeps_layouts else memory).flags.c_contiguous
        return dtype not in BITS and source.address % 64 == 0 and is_dense
    if consumer == "tensorflow":
        has_dlpack = dtype not in BITS and not dtype.startswith("float8")
        return has_dlpack and source.address % 64 == 0 and memory.flags.c_contiguous
    if consumer == "onnxruntime":
        is_narrow = dtype in BITS or dtype.startswith("float8")
        has_dlpack = release(onnxruntime) >= ((1, 32) if is_narrow else (1, 21))
        return has_dlpack and memory.flags.writeable and memory.flags.c_contiguous
    forwards = all(step >= 0 for step in steps)
    if consumer == "torch":
        crashes_it = dtype == "complex128" and source.address % 16
        return forwards and memory.flags.writeable and not crashes_it
    return forwards or consumer == "numpy"


def shares_by_default(source, consumer):
    """Only if neither side can break what the other assumes."""
    if source.framework == consumer:
        return True
    if source.framework in ("pyarrow", "an Arrow array"):  # It may view a NumPy array.
        return consumer == "numpy"
    if source.framework not in IMMUTABLE:
        return consumer not in IMMUTABLE
    row_major = consumer != "jax" or source.memory.flags.c_contiguous
    return row_major and (consumer in IMMUTABLE or consumer == "numpy")


def bits_of(array):
    raw = np.frombuffer(array.tobytes(), np.uint8)
    return array.dtype, array.shape, (raw & (2 ** BITS.get(array.dtype.name, 8) - 1)).tobytes()


def outcome(function, source, consumer, copy):
    try:
        return function(source.obj, consumer, copy=copy)
    except interop.InteropError as error:
        return error


def check_cell(source, consumer, copy):
    native = NATIVES[consumer]
    route = outcome(interop.explain, source, consumer, copy)
    result = outcome(interop.convert, source, consumer, copy)
    if isinstance(result, Exception) or isinstance(route, Exception):
        assert repr(route) == repr(result)
    is_taken = holds(consumer, source.dtype) and not (
        consumer == "jax" and source.dtype in ONLY_FROM_JAX
    )
    if not is_taken or not fits_torch(consumer, source.dtype, source.values.shape):
        assert isinstance(result, ValueError) and source.dtype in str(result), result
        return "refused"
    if isinstance(result, interop.CopyRequiredError):
        assert copy is False and interop.explain(source.obj, consumer).copies
        return "copy required"
    assert isinstance(result, native.kind), result
    assert bits_of(native.read(result)) == bits_of(source.values)
    if source.values.size:
        shared = native.address(result) == source.address
        wanted = copy is False or (copy is None and shares_by_default(source, consumer))
        assert shared == (wanted and can_share(source, consumer)), route
        assert shared != route.copies, route
        assert shared or copy is not False
    if operation := operation_for(consumer, source.dtype):
        expected = native.read(operation(native.make(aligned(source.values))))
        actual = native.read(operation(result))
        assert bits_of(actual) == bits_of(expected) or str(actual.tolist()) == str(
            expected.tolist()
        )
    return "copied" if route.copies else "shared"


def main(consumer):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    counts, failures = collections.Counter(), []
    for dtype in DTYPES:
        for layout, source in sources(dtype):
            for copy in (None, True, False):
                cell = f"{source.framework} {dtype} {layout} copy={copy}"
                print(cell, file=sys.stderr, flush=True)
                try:
                    counts[check_cell(source, consumer, copy)] += 1
                except Exception as error:
                    line = traceback.extract_tb(error.__traceback__)[1].line
                    failures.append(f"{cell}: {line}: {error!r}")
    print(json.dumps({"counts": counts, "failures": failures}))


if __name__ == "__main__":
    main(sys.argv[1])
