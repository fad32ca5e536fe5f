"""What NVRTC makes of each kernel family, for each architecture."""

import functools
import importlib.metadata
import math
import re
import subprocess
import tempfile

import pytest

import interop
from interop.backends.cuda.kernels import compiler, launch
from interop.bench.cases import COMMON
from tests.cudasim import device

ARCHITECTURES = [80, 90, 100]
FAR = 1 << 32
PACKED, MULTIPLY, ADD = 16, 64, 128  # A Cast's steps.


def kernel_for(source, shape, strides, destination=None, offset=0):
    """The kernel that would copy this layout to a dense one. No memory is touched."""
    dst, src = (interop.Buffer.wrap(address << 40, 1 << 39) for address in (1, 2))
    return launch.kernels_for(
        interop.Tensor.from_buffer(dst, destination or source, shape),
        interop.Tensor.from_buffer(src, source, shape, strides=strides, offset=offset),
    )[0]


def kernel_for_case(case):
    dense = [math.prod(case.shape[axis + 1 :]) for axis in case.axes]
    return kernel_for(case.dtype, [case.shape[axis] for axis in case.axes], dense, case.cast)


def batch_kernel(source, destination, extras):
    cast = f"interop::cuda::Cast<interop::Scalar::{source}, interop::Scalar::{destination}, 0>"
    return f"interop::cuda::batch<{cast}, {extras}, interop::u32>"


def fused_kernel(family, source, destination, steps, *options):
    cast = (
        f"interop::cuda::Cast<interop::Scalar::{source}, interop::Scalar::{destination}, {steps}>"
    )
    arguments = ", ".join([cast, *map(str, options), "interop::u32"])
    return f"interop::cuda::fused<interop::cuda::{family}<{arguments}>>"


KERNELS = {
    "aligned copy": kernel_for("uint8", [1 << 20], [1]),
    "misaligned copy": kernel_for("uint8", [1 << 20], [1], offset=1),
    "far rows": kernel_for("uint8", [2, 999], [FAR, 1]),
    "fill": kernel_for("uint8", [1 << 20], [0]),
    "far cast": kernel_for("float32", [2, 1 << 20], [FAR, 1], "float8_e4m3fn"),
    "small cast": kernel_for("float32", [9], [1], "float16"),
    "far narrow transpose": kernel_for("float64", [2, 5, 9001], [FAR, 1, 5], "bfloat16"),
    "planes to pixels": kernel_for("uint8", [1 << 20, 4], [1, 1 << 20]),
    "batch": batch_kernel("Bool", "Bool", 0),
    "batch of everything": batch_kernel("Float32", "BFloat16", 7),
    "indexed rows": fused_kernel("Strided", "Complex128", "Complex128", 0, 1, 0),
    "scaled nibbles": fused_kernel("Strided", "Float4E2M1FN", "BFloat16", PACKED | MULTIPLY, 8, 0),
    "scaled images": fused_kernel("Channels", "UInt8", "BFloat16", MULTIPLY | ADD, 8, 3, 2),
    "scaled transpose": fused_kernel("Transpose", "Float8E4M3FN", "BFloat16", MULTIPLY | ADD, 4),
    "odd transpose of bytes": kernel_for("uint8", [1001, 999], [1, 1001]),
    "zero": "interop::cuda::zero",
    "hold": "interop::cuda::hold",
    "pack": "interop::cuda::subbyte<4, true>",
    "unpack": "interop::cuda::subbyte<2, false>",
} | {case.name: kernel_for_case(case) for case in COMMON}


def family_of(expression):
    return re.split(r"\W+", expression)[2]


def compiled(name, architecture):
    return compile_once(KERNELS[name], architecture)


@functools.cache
def compile_once(expression, architecture):
    return compiler.run_nvrtc(expression, architecture, "--ptxas-options=-v")


def opcodes(image):
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    nvdisasm = next(file.locate() for file in files if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(image)
        cubin.flush()
        listing = subprocess.check_output([nvdisasm, "--print-code", cubin.name], text=True)
    return set(re.findall(r"/\*[0-9a-f]+\*/\s+(?:@\S+ )?([A-Z][\w.]*)", listing))


def divides(instructions):
    """No GPU has an instruction for it: division starts from a reciprocal, or is a call."""
    return any(opcode.startswith(("MUFU.RCP", "CALL")) for opcode in instructions)


def test_every_family_is_covered():
    families = {path.stem for path in compiler.SOURCE_DIRECTORY.glob("cuda/*.cu")}
    assert set(map(family_of, KERNELS.values())) == families


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", KERNELS)
def test_nothing_spills(name, architecture):
    _, log = compiled(name, architecture)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
    assert "warning" not in log


# Registers decide how many blocks share a multiprocessor, and so how many loads are in flight. Each
# limit leaves room for another release of NVRTC. A kernel's own limit comes before its family's.
MOST_REGISTERS = {"zero": 32, "hold": 32, "subbyte": 32, "channels": 40, "convert": 48}
MOST_REGISTERS |= {"strided": 56, "transpose": 56, "fused": 64, "bulk": 96, "batch": 96}
MOST_REGISTERS |= {"scaled transpose": 80, "fill": 88, "batch of everything": 112}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", KERNELS)
def test_registers_leave_room_for_other_blocks(name, architecture):
    (used,) = re.findall(r"Used (\d+) registers", compiled(name, architecture)[1])
    assert int(used) <= MOST_REGISTERS.get(name, MOST_REGISTERS[family_of(KERNELS[name])])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["aligned copy", "misaligned copy"])
def test_bulk_copies_move_128_bits_at_once(name, architecture):
    assert {"LDG.E.128", "STG.E.128"} <= opcodes(compiled(name, architecture)[0].image)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["batch", "indexed rows"])
def test_batches_move_128_bits_at_once(name, architecture):
    # A pointer that comes from a table may be taken as generic, and not as global.
    found = {
        re.sub(r"^(LD|ST)G", r"\1", op) for op in opcodes(compiled(name, architecture)[0].image)
    }
    assert {"LD.E.128", "ST.E.128"} <= found


@pytest.mark.parametrize("name", KERNELS)
def test_nothing_divides_or_flushes_subnormals(name):
    instructions = opcodes(compiled(name, 90)[0].image)
    assert "EXIT" in instructions
    assert not divides(instructions)
    assert not [opcode for opcode in instructions if re.match(r"F(ADD|MUL|FMA|2F).*FTZ", opcode)]


# A cast, what its machine code must hold, and the first architecture that has that.
CONVERSIONS = [
    ("float32", "bfloat16", r"F2FP\.BF16.*PACK_AB", 80),
    ("float32", "float16", r"F2FP(\.F16\.F32)?\.PACK_AB", 80),
    ("float32", "float8_e4m3fn", r"F2FP\.SATFINITE\.E4M3\.F32", 90),
    ("bfloat16", "float8_e5m2", r"F2FP\.SATFINITE\.E5M2\.F32", 90),
    ("float16", "float32", r"HADD2\.F32", 80),
    ("float8_e4m3fn", "float32", r"F2FP\.F16\.E4M3\.UNPACK", 90),
    ("float64", "bfloat16", r"F2F\.BF16\.F64", 90),
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("source", "destination", "instruction", "since"), CONVERSIONS)
def test_casts_use_the_gpus_conversions(source, destination, instruction, since, architecture):
    cubin, log = compile_once(kernel_for(source, [1 << 20], [1], destination), architecture)
    found = opcodes(cubin.image)
    assert any(re.match(instruction, opcode) for opcode in found) == (architecture >= since)
    assert not [opcode for opcode in found if re.match(r"(F2F|HADD).*(FTZ|\.R[ZMP])", opcode)]
    assert "warning" not in log


@pytest.mark.parametrize("index", ["unsigned", "unsigned long long"])
def test_a_division_would_be_seen(index):
    source = f'extern "C" __global__ void divide({index}* n) {{ n[0] /= n[1]; }}'
    assert divides(opcodes(device.compile_kernel(source)))
