"""What a caller may name as the origin of a checkpoint: a path, an address or a file object."""

import errno
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from interop.checkpoint.addresses import Place
from interop.checkpoint.paths import (
    CHECKPOINT_SUFFIXES,
    PathLike,
    as_path,
    scheme_in_path,
    scheme_of,
)
from interop.errors import ArgumentError, ArgumentTypeError, MissingFileError, a_type

Origin = PathLike | IO[bytes]
StorageOptions = Mapping[str, Any] | None

_MODEL_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def place_of(origin: object, options: StorageOptions) -> Place:
    if options is not None and not isinstance(options, Mapping):
        raise ArgumentTypeError(f"storage_options is a dict, not {a_type(options)}")
    if not isinstance(origin, str) or (scheme := scheme_of(origin)) is None:
        if hasattr(origin, "fs") and hasattr(origin, "__enter__"):
            raise ArgumentTypeError(
                "fsspec has not opened this file yet; load it inside a with block: `with "
                "fsspec.open(...) as file`"
            )
        if isinstance(origin, str | bytes | os.PathLike) and (
            scheme := scheme_in_path(os.fsdecode(origin))
        ):
            raise ArgumentError(f"pass a {scheme}:// address as a str, with both of its slashes")
        check_no_options(options)
        return as_path(origin)
    if scheme == "hf":
        from interop.checkpoint.remote import hub

        return hub.address_of(origin, options or {})
    from interop.checkpoint.remote import stores

    return stores.address_of(origin, scheme, options or {})


def check_no_options(options: StorageOptions) -> None:
    if options:
        raise ArgumentError(
            "storage_options is for addresses such as s3://, and this is a local path or a file "
            "object; leave it out"
        )


def with_hub_hint(error: MissingFileError, origin: object) -> MissingFileError:
    """Other libraries take a model's bare name. Here that never starts a download."""
    if not isinstance(origin, str) or not _MODEL_NAME.fullmatch(origin):
        return error
    if origin.lower().endswith((*CHECKPOINT_SUFFIXES, ".json")):
        return error
    if Path(origin.partition("/")[0]).exists():
        return error
    name = origin if "/" in origin else f"OWNER/{origin}"
    why = f"No such file or folder (for a model on the Hugging Face hub, write hf://{name})"
    return MissingFileError(errno.ENOENT, why, origin)
