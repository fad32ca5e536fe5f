"""Keeps compiled kernels on disk. Whatever goes wrong here costs a compilation and a warning."""

import hashlib
import os
import sys
import uuid
import warnings
from pathlib import Path

from interop.errors import DeviceError

_DIGEST_BYTES = hashlib.sha256().digest_size


def _environment_directory() -> Path:
    """Where `warm_up` writes by default: every user of this Python finds it."""
    return Path(sys.prefix, "share", "interop", "kernels")


def directories() -> list[Path]:
    """Where kernels are looked for. A first use writes to the last."""
    if named := os.environ.get("INTEROP_CACHE_DIR"):
        return [Path(named)]
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:  # A user with no home.
        return [_environment_directory()]
    return [_environment_directory(), Path(caches, "interop")]


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)  # One place, so each is shown once.


def _read_from(directory: Path, key: str) -> bytes | None:
    try:
        entry = (directory / key).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _warn(f"interop cannot read its CUDA kernel cache, {directory}: {error.strerror}")
        return None
    payload = entry[_DIGEST_BYTES:]
    return payload if entry[:_DIGEST_BYTES] == _digest(key, payload) else None


def read(key: str) -> bytes | None:
    """What was written under the key, or None if that is missing or damaged."""
    return next(filter(None, (_read_from(directory, key) for directory in directories())), None)


def _write_to(directory: Path, key: str, payload: bytes) -> None:
    """Other processes see the whole entry or none of it. It is code, so only we may change it."""
    directory.mkdir(mode=0o755, parents=True, exist_ok=True)
    partial = directory / f"{key}.{uuid.uuid4().hex}.partial"
    try:
        partial.touch(mode=0o644)
        partial.write_bytes(_digest(key, payload) + payload)
        partial.replace(directory / key)
    finally:
        partial.unlink(missing_ok=True)


def write(key: str, payload: bytes) -> None:
    """Keeps a kernel that had to be compiled at its first use."""
    *warmed, own = directories()
    for directory in filter(os.path.isdir, warmed):
        _warn(
            f"interop compiled a CUDA kernel that the warmed cache, {directory}, lacks; "
            "run `python -m interop warm-up` for this GPU and with this program's casts"
        )
    try:
        _write_to(own, key, payload)
    except OSError as error:
        _warn(
            f"interop compiled a CUDA kernel and cannot keep it in {own}: {error.strerror}. "
            "Run `python -m interop warm-up` as its owner, or set INTEROP_CACHE_DIR"
        )


def _share(path: Path, bits: int) -> None:
    if (mode := path.stat().st_mode) & bits != bits:
        path.chmod(mode | bits)


def _publish_in(directory: Path, entries: dict[str, bytes]) -> None:
    missing = [parent for parent in directory.parents if not parent.exists()]
    for key, payload in entries.items():
        if _read_from(directory, key) != payload:
            _write_to(directory, key, payload)
        _share(directory / key, 0o444)
    for folder in (directory, *missing):
        _share(folder, 0o555)


def publish(entries: dict[str, bytes]) -> Path:
    """Keeps kernels for every user, whatever the umask, in the first directory that takes them."""
    refusals = []
    for directory in directories():
        try:
            _publish_in(directory, entries)
            return directory
        except OSError as error:
            refusals.append(f"{directory} ({error.strerror})")
    raise DeviceError(
        f"cannot keep CUDA kernels in {' or '.join(refusals)}; "
        "set INTEROP_CACHE_DIR to a folder that can be written"
    )
