"""A warm-up names every kernel that a copy can choose, and its cache serves every user."""

import math
import os
import stat

import numpy as np
import pytest

import interop
from interop.__main__ import main
from interop.backends.cuda.kernels import compiler, launch, warming
from tests.backends.cuda.operands import random_strides

FEW = ["interop::cuda::zero", "interop::cuda::subbyte<4, true>"]


def random_kernels(rng, source, destination):
    sizes = [2, 3, 4, 5, 6, 8, 12, 48, 257, 258, 260, 264, 1024, 20001, 1 << 16]
    shape = rng.choice(sizes, rng.integers(1, 5)).tolist()
    if math.prod(shape) > 1 << 34:
        return []
    operands = []
    for side, dtype in enumerate(map(interop.DType, (destination, source))):
        strides = random_strides(rng, shape, 1, tidy=rng.random() < 0.8)
        if side and rng.random() < 0.1:
            strides[rng.integers(len(shape))] = 0
        buffer = interop.Buffer.wrap((side + 1) << 56, 1 << 55)  # Never touched.
        offset = (1 << 54) + int(rng.choice([0, 0, 0, 1, 2, 4, 8]))
        operands.append(
            interop.Tensor.from_buffer(buffer, dtype, shape, strides=strides, offset=offset)
        )
    return launch.kernels_for(*operands, True)


@pytest.mark.parametrize(
    "cast",
    [
        *((name, name) for name in ("int8", "float16", "float32", "int64", "complex128")),
        *(("uint8", "int8"), ("float16", "bool"), ("uint8", "float32"), ("float64", "bfloat16")),
    ],
    ids=" to ".join,
)
def test_no_layout_needs_a_kernel_that_is_not_warmed(cast):
    rng = np.random.default_rng(0)
    chosen = {kernel for _ in range(1500) for kernel in random_kernels(rng, *cast)}
    assert len(chosen) > 10
    assert chosen <= set(warming.expressions_for([tuple(map(interop.DType, cast))], True))


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    """A Python environment with no cache yet, a user with a home, and only a few kernels."""
    monkeypatch.setattr(launch, "common_kernels", lambda: FEW)
    monkeypatch.setattr("sys.prefix", str(tmp_path / "python"))
    monkeypatch.delenv("INTEROP_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "builder"))
    umask = os.umask(0o077)
    yield tmp_path / "python"
    os.umask(umask)


@pytest.mark.filterwarnings("error")
def test_a_cache_warmed_with_no_gpu_serves_another_user(prefix, monkeypatch, capsys):
    compiler.cubin_for(FEW[0], 90)  # Into the builder's own cache, which the service cannot see.
    main(["warm-up", "--architecture", "sm_90", "--architecture=8.0"])
    assert str(prefix) in capsys.readouterr().out
    for path in prefix.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)

    monkeypatch.setenv("XDG_CACHE_HOME", str(prefix.with_name("service")))
    monkeypatch.delattr(compiler, "run_nvrtc")
    assert len({compiler.cubin_for(kernel, arch) for kernel in FEW for arch in (80, 90)}) == 4


def test_a_miss_in_a_warmed_cache_is_reported(prefix):
    interop.warm_up(architecture=80)
    with pytest.warns(RuntimeWarning, match=f"warmed cache, {prefix}.*lacks"):
        compiler.cubin_for(FEW[0], 90)


def test_a_private_folder_is_opened_to_readers(prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("INTEROP_CACHE_DIR", str(tmp_path / "named"))
    compiler.cubin_for(FEW[0], 90)
    folder = interop.warm_up(architecture=90)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert (folder, modes) == (tmp_path / "named", [0o755, 0o644, 0o644])


def test_the_users_cache_is_the_second_choice_and_none_is_an_error(prefix, tmp_path, monkeypatch):
    prefix.touch()  # Permissions would not stop root.
    assert interop.warm_up(architecture=90) == tmp_path / "builder/interop"
    monkeypatch.setenv("XDG_CACHE_HOME", str(prefix))
    with pytest.raises(interop.InteropError, match=r"cannot keep.*INTEROP_CACHE_DIR"):
        interop.warm_up(architecture=90)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"casts": ("float32", "bfloat16")}, "is a pair"),
        ({"casts": {"complex64": "float32"}}, "imaginary"),
        ({"casts": {"string": "float32"}}, "string"),
        ({"casts": {"float32": "float33"}}, "float33"),
        ({"architecture": "hopper"}, "sm_90"),
        ({"architecture": 990}, "too old"),
        ({"device": "cuda"}, "not both"),
        ({"device": "cpu", "architecture": None}, "for a GPU"),
    ],
)
def test_bad_arguments_are_refused(arguments, words, prefix):
    with pytest.raises(interop.InteropError, match=words):
        interop.warm_up(**{"architecture": 90} | arguments)
    assert not prefix.exists()
