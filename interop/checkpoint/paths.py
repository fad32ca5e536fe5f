"""Paths as users write them, and the names that libraries give a checkpoint's files."""

import os
import re
from pathlib import Path

from interop.errors import ArgumentError, ArgumentTypeError

PathLike = str | os.PathLike[str]

SAFETENSORS, NPY, NPZ = ".safetensors", ".npy", ".npz"
DEFAULT_NAME = "model.safetensors"
DIFFUSERS_NAME = "diffusion_pytorch_model.safetensors"
PEFT_NAME = "adapter_model.safetensors"
# What transformers, diffusers and PEFT look for, each with the older name that it tries second.
USUAL_NAMES = {
    DEFAULT_NAME: "pytorch_model.bin",
    DIFFUSERS_NAME: "diffusion_pytorch_model.bin",
    PEFT_NAME: "adapter_model.bin",
}

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_VARIANT = re.compile(r"(?P<stem>[^.]+)\.(?P<variant>.+)(?P<suffix>\.safetensors|\.bin)")
_INDEX = re.compile(
    r"(?P<stem>.+)(?P<suffix>\.(?:safetensors|bin|pt|pth|ckpt|npz|npy))"
    r"(?:\.index(?P<variant>\..+)?|(?P<old_variant>\..+)\.index)\.json",
    re.IGNORECASE,
)


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected a path, not a {type(path).__name__}")
    if not (text := os.fsdecode(path)) or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    if url := _URL.match(text):
        raise ArgumentError(f"{url[0]} addresses are not supported; pass a local path")
    # Unlike Path's own, it leaves a name such as "~draft.pt" alone.
    expanded = Path(os.path.expanduser(text))  # noqa: PTH111
    # Path drops the dot of "./~", which must not turn into the home folder later.
    return expanded.absolute() if str(expanded).startswith("~") else expanded


def suffix_of(path: Path) -> str:
    return path.suffix.lower()


def split_variant(name: str) -> tuple[str, str | None]:
    """Gives ("model.safetensors", "fp16") for "model.fp16.safetensors". Only usual names split."""
    if match := _VARIANT.fullmatch(name):
        plain = match["stem"] + match["suffix"]
        if plain in USUAL_NAMES or plain in USUAL_NAMES.values():
            return plain, match["variant"]
    return name, None


def indexes_of(path: Path) -> list[Path]:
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
