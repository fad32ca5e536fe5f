"""Whatever happens during a save, the old checkpoint or the new one is whole."""

import contextlib
import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from interop import checkpoint, errors
from tests.checkpoint.support import assert_equal, weights, write_index, write_safetensors

SHARDS = {"one file": None, "shards": 1500}
CHANGES = ("pwrite", "replace", "unlink", "fsync", "mkdir", "rmdir", "chmod")


def version(number):
    return {name: np.full(200, number, "f8") for name in "abc"}


def version_in(folder):
    (number,) = {value for t in checkpoint.load(folder).values() for value in t.tolist()}
    assert_equal(checkpoint.load(folder), version(number))
    return number


def assert_tidy(folder, shard_bytes):
    assert len(list(folder.iterdir())) == (4 if shard_bytes else 1), list(folder.iterdir())


@contextlib.contextmanager
def before_each_change(monkeypatch, action):
    def watched(function):
        def call(*arguments, **options):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return function(*arguments, **options)

        return call

    busy = []
    with monkeypatch.context() as patch:
        for name in CHANGES:
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # A real one takes milliseconds.
    return tmp_path / "model"


@pytest.mark.parametrize("new", SHARDS)
@pytest.mark.parametrize("old", SHARDS)
def test_a_kill_at_any_moment_and_then_the_next_save(old, new, folder, tmp_path, monkeypatch):
    """A copy of the folder before each system call is what a kill there would leave."""
    checkpoint.save(folder, version(1), max_shard_bytes=SHARDS[old])
    moments = []

    def keep():
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

    with before_each_change(monkeypatch, keep):
        checkpoint.save(folder, version(2), max_shard_bytes=SHARDS[new])
    found = [version_in(moment) for moment in [*moments, folder]]
    assert found == sorted(found) and set(found) == {1, 2}
    assert_tidy(folder, SHARDS[new])
    for moment in moments:
        checkpoint.save(moment, version(3), max_shard_bytes=SHARDS[new])
        assert version_in(moment) == 3
        assert_tidy(moment, SHARDS[new])


@pytest.mark.parametrize("new", SHARDS)
@pytest.mark.parametrize("old", SHARDS)
def test_an_error_at_any_moment(old, new, folder, monkeypatch):
    for moment in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        checkpoint.save(folder, version(1), max_shard_bytes=SHARDS[old])
        calls = itertools.count()

        def fail(calls=calls, moment=moment):
            if next(calls) == moment:
                raise OSError(errno.ENOSPC, "No space left on device")

        with before_each_change(monkeypatch, fail):
            try:
                checkpoint.save(folder, version(2), max_shard_bytes=SHARDS[new])
                allowed = {2}
            except OSError:
                allowed = {1, 2}
        assert version_in(folder) in allowed
        if next(calls) <= moment:
            break
    assert moment > 6


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "w.npy"])
def test_a_file_that_cannot_grow_leaves_the_old_one_and_nothing_else(name, tmp_path):
    checkpoint.save(path := tmp_path / name, {"w": np.ones(2)})
    old, before = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match=f"too large: '{path}'"):
            checkpoint.save(path, {"w": np.ones(1 << 18)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == old


def test_ctrl_c_stops_a_save(folder, small_pieces):
    checkpoint.save(folder, version(1), max_shard_bytes=1500)

    def interrupt(done, total):
        if done > total / 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        checkpoint.save(folder, version(2), max_shard_bytes=1500, progress=interrupt)
    assert version_in(folder) == 1
    assert_tidy(folder, 1500)


@pytest.mark.parametrize("shard_bytes", SHARDS.values())
def test_saving_over_the_files_that_the_tensors_come_from(shard_bytes, folder):
    checkpoint.save(folder, old := weights(), max_shard_bytes=shard_bytes)
    with checkpoint.open(folder) as opened:
        transposed = {name: tensor.T for name, tensor in opened.items()}
        checkpoint.save(folder, transposed, max_shard_bytes=shard_bytes)
        assert_equal(opened, old)
    assert_equal(checkpoint.load(folder), {name: array.T for name, array in old.items()})


def test_shards_that_go_stale_under_their_maps_are_refused(tmp_path):
    """On NFS, a replaced file's pages cannot be read. Nor can those of one that is cut short."""
    tree = {name: np.ones(10_000) for name in "ab"}
    checkpoint.save(tmp_path, tree, max_shard_bytes=1)
    with checkpoint.open(tmp_path) as stored:
        views = dict(stored)
        for shard in tmp_path.glob("*.safetensors"):
            with shard.open("r+b") as file:
                shard.unlink()
                file.truncate(0)
        for action in (
            lambda: interop.convert(views["a"][::-1], "numpy"),
            lambda: interop.copy(tree, views),
        ):
            with pytest.raises(errors.FormatError, match="another host replaced"):
                action()


@pytest.mark.parametrize("call", ["fstat", "preadv"])
def test_a_stale_descriptor_is_named(tmp_path, monkeypatch, call):
    def stale(*_):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    checkpoint.save(tmp_path, version(1))
    with checkpoint.open(tmp_path) as stored, monkeypatch.context() as patch:
        patch.setattr(os, call, stale)
        with pytest.raises(errors.FormatError, match="another host replaced"):
            interop.copy(version(0), stored)


def test_saves_and_opens_at_once_never_mix_versions(folder):
    checkpoint.save(folder, version(0), max_shard_bytes=1500)

    def save(number):
        for _ in range(10):
            checkpoint.save(folder, version(number), max_shard_bytes=1500)

    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(save, number) for number in (1, 2)]
        while not all(future.done() for future in saves):
            assert len({tensor[0].item() for tensor in checkpoint.open(folder).values()}) == 1
        for future in saves:
            future.result()
    assert_tidy(folder, 1500)


@pytest.mark.parametrize(
    "read",
    [
        dict,
        lambda stored: checkpoint.restore(version(2), stored),
        lambda stored: interop.convert(stored, "numpy"),
        lambda stored: (interop.copy(tree := version(2), stored), tree)[1],
    ],
    ids=["look up", "restore", "convert", "copy"],
)
def test_an_open_checkpoint_outlives_a_save_after_any_look_at_its_files(folder, monkeypatch, read):
    def stat_then_save(*arguments, **options):
        try:
            return real_stat(*arguments, **options)
        finally:
            if next(looks) == moment:
                checkpoint.save(folder, version(1), max_shard_bytes=1500, fsync=False)

    real_stat = os.stat
    for moment in itertools.count():
        checkpoint.save(folder, version(0), max_shard_bytes=1500, fsync=False)
        looks = itertools.count()
        with checkpoint.open(folder) as stored, monkeypatch.context() as patch:
            patch.setattr(os, "stat", stat_then_save)
            values = read(stored)
        assert {value for tensor in values.values() for value in tensor.tolist()} == {0}
        if next(looks) <= moment:
            break
    assert moment >= 3


def test_the_mode_is_the_umasks_or_the_old_files(tmp_path):
    before = os.umask(0o027)
    try:
        checkpoint.save(path := tmp_path / "w.safetensors", version(1))
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    checkpoint.save(path, version(2), max_shard_bytes=1)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o604}


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_a_file_system_need_not_have_modes(tmp_path, monkeypatch, code):
    def chmod(*_, **__):
        raise OSError(code, os.strerror(code))

    checkpoint.save(tmp_path, version(1))
    monkeypatch.setattr(os, "chmod", chmod)
    checkpoint.save(tmp_path, version(2))
    assert version_in(tmp_path) == 2


def test_a_save_removes_no_file_that_is_not_named_as_its_own_shard(tmp_path):
    for name in ("base.safetensors", "model.safetensors", "model-00001-of-00009.safetensors"):
        write_safetensors(tmp_path / name, {name: np.ones(1)})
    kept = set(tmp_path.iterdir())
    write_index(tmp_path, {name: name for name in ("base.safetensors", "model.safetensors")})
    checkpoint.save(tmp_path, version(2))
    assert version_in(tmp_path) == 2 and set(tmp_path.iterdir()) == kept


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
def test_a_checkpoint_is_replaced_only_by_one_that_is_on_the_disk(name, tmp_path, monkeypatch):
    calls, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    monkeypatch.setattr(os, "replace", lambda *both: (calls.append("replace"), replace(*both)))
    durable = ["fsync", "replace", "fsync"]
    for fsync, expected in ((None, ["replace"]), (None, durable), (False, ["replace"])):
        calls.clear()
        checkpoint.save(tmp_path / name, version(1), fsync=fsync)
        assert calls == expected


def test_a_save_does_not_wait_for_a_users_own_lock_on_the_folder(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    with ThreadPoolExecutor(1) as pool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            pool.submit(checkpoint.save, tmp_path, version(1)).result(60)
        finally:
            os.close(descriptor)
    assert version_in(tmp_path) == 1


def test_a_killed_saves_note_does_not_hide_a_file_that_was_written_since(folder, monkeypatch):
    checkpoint.save(folder, version(1))
    with monkeypatch.context() as patch:
        patch.setattr("interop.checkpoint.replacing.Replacement._remove_superseded", lambda *_: 0)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        checkpoint.save(folder, version(2), max_shard_bytes=1500)
    assert (folder / "model.safetensors").exists() and version_in(folder) == 2
    write_safetensors(folder / "model.safetensors", {"other": np.ones(1)})
    with pytest.raises(errors.ArgumentError, match="name one of them"):
        checkpoint.load(folder)


def test_the_hidden_folder_goes_though_a_rank_writes_in_it_at_the_last_moment(folder, monkeypatch):
    rmdir, late = os.rmdir, ["alive-1", "left-2"]

    def after_a_write(path, **options):
        if late:
            (path / late.pop()).touch()
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", after_a_write)
    checkpoint.save(folder, version(1))
    assert not late
    assert_tidy(folder, None)
