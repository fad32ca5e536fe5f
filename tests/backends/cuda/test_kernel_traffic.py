"""What the simulator can count of a kernel's speed: sectors, access width, bank conflicts."""

import json
import os

import numpy as np
import pytest

import interop
from benchmarks.gpu_copy import shrunk
from interop.bench.cases import COMMON, Case
from tests.backends.cuda import support
from tests.backends.cuda.operands import Arena, Operand, copy_on_device
from tests.cudasim import device

pytestmark = pytest.mark.simulator

SECTOR_BYTES = 32
BENCHMARKS = [shrunk(case, 1 << 17) for case in COMMON]
# Each width of a shared cell, each number of channels, and tiles that are far from square.
SHAPES = [
    *(("uint32", (3, 5501)), ("uint32", (3301, 5)), ("uint32", (5, 3301)), ("uint32", (9, 2001))),
    *(("uint8", (131, 131)), ("uint16", (1000, 24)), ("uint64", (7, 2401)), ("uint32", (8, 2048))),
    *(("uint8", (8192, 4)), ("uint32", (2, 8192)), ("complex128", (3301, 5))),
]
TRANSPOSES = [Case(f"{dtype} {shape}", dtype, shape, (1, 0)) for dtype, shape in SHAPES]


def measure(case):
    src = Operand.like(np.empty(case.shape, case.dtype).transpose(case.axes))
    dst = Operand(case.cast or case.dtype, src.shape)
    copy_on_device(dst, src)
    return src.memory.size + dst.memory.size, device.take_traffic()


def measure_batch(make_pairs):
    to, origin = Arena(1 << 19, "cuda"), Arena(1 << 19, "cuda")
    dsts, srcs = zip(*make_pairs(to.twin, origin.twin), strict=True)
    interop.copy_many(map(to.view, dsts), map(origin.view, srcs))
    to.read()
    return sum(view.nbytes for view in dsts + srcs), device.take_traffic()


def blocks(to, origin):
    return zip(to.reshape(64, -1)[::2], origin.reshape(64, -1)[::-2], strict=True)


def transposes(to, origin):
    for dst, src, dtype in zip(
        to.reshape(8, -1), origin.reshape(8, -1), ["u1", "u2", "u4", "u8", "c16"], strict=False
    ):
        yield dst.view(dtype).reshape(64, -1), src.view(dtype).reshape(-1, 64).T


def print_traffic():
    copies = {case.name: measure(case) for case in BENCHMARKS + TRANSPOSES}
    print(
        json.dumps(copies | {make.__name__: measure_batch(make) for make in (blocks, transposes)})
    )


@pytest.fixture(scope="module")
def traffic():
    script = f"from {__name__} import print_traffic; print_traffic()"
    environment = os.environ | {"CUDASIM_TRACE": "1"}
    # With a cold cache, this compiles a kernel for each case.
    printed = support.run_on_device(script, environment=environment, timeout=600)
    measured = json.loads(printed).items()
    return {name: (nbytes, device.Traffic(*counts)) for name, (nbytes, counts) in measured}


@pytest.mark.parametrize("case", BENCHMARKS, ids=lambda case: case.name)
def test_few_sectors_are_wasted_and_accesses_are_wide(case, traffic):
    nbytes, counts = traffic[case.name]
    assert nbytes <= (counts.sectors_read + counts.sectors_written) * SECTOR_BYTES <= 1.1 * nbytes
    odd = any(size % 2 and size > 4 for size in case.shape)
    assert nbytes / counts.global_requests >= (110 if odd else 250)
    assert counts.bank_conflicts == 0


@pytest.mark.parametrize("case", TRANSPOSES, ids=lambda case: case.name)
def test_no_shape_of_tile_has_bank_conflicts(case, traffic):
    _, counts = traffic[case.name]
    assert counts.shared_requests > 0
    assert counts.bank_conflicts == 0


@pytest.mark.parametrize("name", ["blocks", "transposes"])
def test_a_batch_wastes_few_sectors_even_with_its_table(name, traffic):
    nbytes, counts = traffic[name]
    assert nbytes <= (counts.sectors_read + counts.sectors_written) * SECTOR_BYTES <= 1.1 * nbytes
    assert (counts.shared_requests > 0, counts.bank_conflicts) == (name == "transposes", 0)
