"""A short run through every kernel family, which `gpu-check` repeats under the sanitizers."""

import re

import numpy as np
import pytest

import interop
from interop.backends.cuda.kernels import compiler, loader, warming
from tests.backends.cuda.operands import Arena, Operand
from tests.backends.cuda.test_kernels import LAYOUTS, assert_copies_as_numpy_does
from tests.cudasim import device

SOURCES = sorted(compiler.SOURCE_DIRECTORY.glob("cuda/*"))
BARRIER = re.compile(r"__syncthreads|__syncwarp|\bbar(rier)?\.|\bsync\(")
BARRIERS = {
    f"{path.name}:{number}": (path, number)
    for path in SOURCES
    for number, line in enumerate(path.read_text().splitlines(), start=1)
    if BARRIER.search(line)
}


def layouts(*names):
    def run():
        for name in names:
            view = LAYOUTS[name][1]
            assert_copies_as_numpy_does(Operand(view.dtype, view.shape), Operand.like(view, seed=1))

    return run


def convert():
    assert_copies_as_numpy_does(Operand("i8", [301], lead=3), Operand("i2", [301], seed=1))


def zero():
    assert interop.zeros(40001, "uint8", device="cuda").tobytes() == bytes(40001)


def subbyte():
    for name, count in [("uint4", 8190), ("uint2", 8188)]:
        values = np.arange(count, dtype=np.uint8) % 3
        nbytes = count * interop.DType(name).bits // 8
        packed = interop.empty(nbytes, "uint8", device="cuda").bitcast(name, count)
        interop.copy(packed, interop.asarray(values, device="cuda"))
        assert packed.astype("uint8").tobytes() == values.tobytes()


def batch():
    to, origin = Arena(1 << 18, "cuda", seed=1), Arena(1 << 18, "cuda", seed=2)
    pairs = [
        (to.twin[:5000], origin.twin[3:5003]),
        (to.twin[5008:6000].view("i8"), origin.twin[:248].view("i2")),
        (to.twin[8000:17000].reshape(90, 100), origin.twin[:9000].reshape(100, 90).T),
        (to.twin[-80000:].view("f4"), origin.twin[-20000:]),
    ]
    interop.copy_many([to.view(dst) for dst, _ in pairs], [origin.view(src) for _, src in pairs])
    for dst, src in pairs:
        dst[...] = src
    np.testing.assert_array_equal(to.read(), to.twin)


def fused():
    values = np.arange(4800).astype(np.uint8).reshape(5, 320, 3).transpose(0, 2, 1)
    scale = np.float32([[0.5], [2], [-1]])
    source = interop.scaled(interop.asarray(values, device="cuda"), scale)
    assert interop.take(source, [4, 0]).tobytes() == (values * scale)[[4, 0]].tobytes()


RUNS = {
    "strided": layouts("aligned", "step", "flip", "fill"),
    "bulk": layouts("odd length", "crop"),
    "transpose": layouts("transpose bytes", "transpose odd", "five planes"),
    "channels": layouts("pixels to planes", "planes to RGBA"),
    "convert": convert,
    "zero": zero,
    "subbyte": subbyte,
    "batch": batch,
    "fused": fused,
}


# `hold` copies nothing, and test_gpu_timing.py runs it.
@pytest.mark.parametrize(
    "family", [path.stem for path in SOURCES if path.suffix == ".cu" and path.stem != "hold"]
)
def test_a_family_runs(family):
    RUNS[family]()
    assert family in {re.split(r"\W+", expression)[2] for expression, _ in loader._functions}


def test_a_warm_up_covers_batches():
    batch()
    interop.copy_many(*([interop.zeros(9, "uint8", device="cuda") for _ in "ab"] for _ in "ab"))
    warmed = warming.expressions_for([(interop.DType("uint8"), interop.DType("float32"))], False)
    ours = re.compile(r"batch<.*(Bool, .*Bool|UInt8, .*Float32), 0>")
    loaded = {expression for expression, _ in loader._functions if ours.search(expression)}
    assert len(loaded) >= 2 and loaded <= set(warmed)


@pytest.mark.simulator
@pytest.mark.parametrize("barrier", BARRIERS)
def test_every_barrier_is_needed(barrier):
    path, line = BARRIERS[barrier]
    with device.without_barrier(path, line), pytest.raises(AssertionError, match="not equal"):
        RUNS[path.stem]()
