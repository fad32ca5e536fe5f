"""The disk cache never serves stale or damaged code, and never stops a kernel from compiling."""

import concurrent.futures
from pathlib import Path

import pytest
from cuda.bindings import nvrtc

import interop
from interop.backends.cuda.kernels import cache, compiler

KERNEL = "interop::cuda::zero"
SUCCESS = nvrtc.nvrtcResult.NVRTC_SUCCESS


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("INTEROP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The kernels that have reached NVRTC."""
    calls, run_nvrtc = [], compiler.run_nvrtc
    monkeypatch.setattr(compiler, "run_nvrtc", lambda *args: calls.append(args) or run_nvrtc(*args))
    return calls


def test_a_kernel_is_compiled_once(compiled, directory):
    first = compiler.cubin_for(KERNEL, 90)
    assert compiler.cubin_for(KERNEL, 90) == first
    assert first.image.startswith(b"\x7fELF")
    assert len(compiled) == len(list(directory.iterdir())) == 1


def test_the_key_holds_everything_that_decides_the_code(compiled, monkeypatch):
    compiler.cubin_for(KERNEL, 90)
    compiler.cubin_for(KERNEL, 80)
    compiler.cubin_for("interop::cuda::subbyte<4, true>", 90)
    monkeypatch.setattr(compiler, "OPTIONS", (*compiler.OPTIONS, "-lineinfo"))
    compiler.cubin_for(KERNEL, 90)
    monkeypatch.setattr(nvrtc, "nvrtcVersion", lambda: (SUCCESS, 12, 0))
    compiler.cubin_for(KERNEL, 90)
    edited = dict(compiler._sources())
    edited["element/scalar.h"] += b"\n"
    monkeypatch.setattr(compiler, "_sources", lambda: edited)
    compiler.cubin_for(KERNEL, 90)
    assert len(compiled) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:99] + b"?" + entry[100:]],
    ids=["emptied", "truncated", "altered"],
)
def test_a_damaged_entry_is_rebuilt(compiled, directory, damage):
    cubin = compiler.cubin_for(KERNEL, 90)
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiler.cubin_for(KERNEL, 90) == compiler.cubin_for(KERNEL, 90) == cubin
    assert len(compiled) == 2


def test_an_entry_under_another_key_is_ignored(directory):
    cache.write("one", b"payload")
    (directory / "one").rename(directory / "two")
    assert cache.read("two") is None


def test_kernels_compile_where_nothing_can_be_written(compiled, directory):
    directory.touch()  # Permissions would not stop root.
    with pytest.warns(RuntimeWarning, match=f"cannot keep it in {directory}.*warm-up"):
        assert compiler.cubin_for(KERNEL, 90) == compiler.cubin_for(KERNEL, 90)
    assert len(compiled) == 2


def test_a_cache_that_cannot_be_read_is_reported(directory, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", refuse)
    with pytest.warns(RuntimeWarning, match=f"cannot read.*{directory}: Permission denied"):
        assert cache.read("key") is None


def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing_behind(directory, monkeypatch):
    cache.write("key", b"old")

    def fill_the_disk(path, _):
        path.write_text("half")
        raise OSError("no space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.warns(RuntimeWarning, match="cannot keep"):
        cache.write("key", b"new")
    assert cache.read("key") == b"old"
    assert [path.name for path in directory.iterdir()] == ["key"]


def test_a_reader_never_sees_half_a_write():
    payloads = [bytes([byte]) * (1 << 18) for byte in range(4)]
    cache.write("key", payloads[0])

    def write_and_read(payload):
        cache.write("key", payload)
        return cache.read("key") in payloads

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, payloads * 25))


@pytest.mark.parametrize(("variable", "below"), [("XDG_CACHE_HOME", ""), ("HOME", ".cache")])
def test_the_default_directory_is_the_users_cache(variable, below, tmp_path, monkeypatch):
    monkeypatch.delenv("INTEROP_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("sys.prefix", str(tmp_path / "python"))
    monkeypatch.setenv(variable, str(tmp_path))
    cache.write("key", b"payload")
    assert (tmp_path / below / "interop" / "key").is_file()


def test_a_failed_compilation_shows_the_log_and_is_not_kept(directory):
    with pytest.raises(interop.InteropError, match=r"(?s)could not compile.*Missing"):
        compiler.cubin_for("interop::cuda::bulk<Missing>", 90)
    assert not directory.exists()


def test_a_missing_nvrtc_names_the_extra_to_install(monkeypatch):
    def fail_to_load():
        raise RuntimeError("libnvrtc.so.13: no such file")

    monkeypatch.setattr(nvrtc, "nvrtcVersion", fail_to_load)
    with pytest.raises(interop.InteropError, match=r"need NVRTC.*tensor-interop\[cuda13\]"):
        compiler.architecture_for(9, 0)


def test_the_target_is_the_newest_that_the_card_runs(monkeypatch):
    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", lambda: (SUCCESS, [75, 80, 86, 90]))
    cards = [(8, 0), (8, 6), (8, 9), (9, 0)]
    assert [compiler.architecture_for(*card) for card in cards] == [80, 86, 86, 90]
    with pytest.raises(interop.InteropError, match=r"too old for this GPU \(.* 10\.0\)"):
        compiler.architecture_for(10, 0)
    with pytest.raises(interop.InteropError, match=r"too new for this GPU \(.* 7\.0\)"):
        compiler.architecture_for(7, 0)


def test_only_a_tegra_gets_a_tegras_code(monkeypatch):
    known = [80, 86, 87, 90, 100, 101, 120]
    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", lambda: (SUCCESS, known))
    cards = [(10, 3), (10, 1), (8, 9), (8, 7), (12, 1)]
    assert [compiler.architecture_for(*card) for card in cards] == [100, 101, 86, 87, 120]
