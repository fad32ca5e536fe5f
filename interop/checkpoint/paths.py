"""Paths as users write them, and the names that libraries give a checkpoint's files."""

import os
import re
from pathlib import Path
from typing import Protocol, Self, TypeVar

from interop.errors import ArgumentError, ArgumentTypeError, a_type

PathLike = str | os.PathLike[str]

SAFETENSORS, NPY, NPZ = ".safetensors", ".npy", ".npz"
CHECKPOINT_SUFFIXES = (SAFETENSORS, ".bin", ".pt", ".pth", ".ckpt", NPZ, NPY)
DISTRIBUTED_METADATA, DISTRIBUTED_PART = ".metadata", ".distcp"
DEFAULT_NAME = "model.safetensors"
DIFFUSERS_NAME = "diffusion_pytorch_model.safetensors"
PEFT_NAME = "adapter_model.safetensors"
# What transformers, diffusers and PEFT look for, each with the older name that it tries second.
USUAL_NAMES = {
    DEFAULT_NAME: "pytorch_model.bin",
    DIFFUSERS_NAME: "diffusion_pytorch_model.bin",
    PEFT_NAME: "adapter_model.bin",
}

_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.:-]+)://")
_URL_IN_PATH = re.compile(r"(hf|s3|gs|az|https?):/")  # pathlib makes one slash of the two.
_VARIANT = re.compile(r"(?P<stem>[^.]+)\.(?P<variant>.+)(?P<suffix>\.safetensors|\.bin)")
_INDEX = re.compile(
    r"(?P<stem>.+)(?P<suffix>\.(?:safetensors|bin|pt|pth|ckpt|npz|npy))"
    r"(?:\.index(?P<variant>\..+)?|(?P<old_variant>\..+)\.index)\.json",
    re.IGNORECASE,
)


class Named(Protocol):
    """A Path, or the address of a remote file."""

    @property
    def name(self) -> str: ...
    @property
    def stem(self) -> str: ...
    @property
    def suffix(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def __truediv__(self, name: str, /) -> Self: ...


AnyNamed = TypeVar("AnyNamed", bound=Named)


def scheme_of(text: str) -> str | None:
    return url[1].lower() if (url := _URL.match(text)) else None


def scheme_in_path(text: str) -> str | None:
    return url[1] if (url := _URL_IN_PATH.match(text)) else None


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected a path, not {a_type(path)}")
    if scheme := scheme_of(text := os.fsdecode(path)) or scheme_in_path(text):
        raise ArgumentError(
            f"{scheme}:// addresses cannot be written to; save to a local path, and then upload "
            "the files"
        )
    if not text or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    # Unlike Path's own, it leaves a name such as "~draft.pt" alone.
    expanded = Path(os.path.expanduser(text))  # noqa: PTH111
    # Path drops the dot of "./~", which must not turn into the home folder later.
    return expanded.absolute() if str(expanded).startswith("~") else expanded


def suffix_of(path: Named) -> str:
    return path.suffix.lower()


def split_variant(name: str) -> tuple[str, str | None]:
    """Gives ("model.safetensors", "fp16") for "model.fp16.safetensors". Only usual names split."""
    if match := _VARIANT.fullmatch(name):
        plain = match["stem"] + match["suffix"]
        if plain in USUAL_NAMES or plain in USUAL_NAMES.values():
            return plain, match["variant"]
    return name, None


def indexes_of(path: AnyNamed) -> list[AnyNamed]:
    """The names that the index of a sharded `path` may have. A save writes the first."""
    plain, variant = split_variant(path.name)
    names = [f"{path.name}.index.json"]
    if variant is not None:
        names = [f"{plain}.index.{variant}.json", *names, f"{plain}.{variant}.index.json"]
    return [path.parent / name for name in names]


def unsharded_name(name: str) -> str:
    """For an index, the one file that it stands in for. Any other name comes back as it is."""
    if match := _INDEX.fullmatch(name):
        return match["stem"] + (match["variant"] or match["old_variant"] or "") + match["suffix"]
    return name
