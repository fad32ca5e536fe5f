"""Which file a save writes, so that whatever read the old weights goes on to read the new."""

import json
import os
from collections.abc import Sequence, Set
from pathlib import Path

from interop.checkpoint.contents import first_few, name_of
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.folders import checkpoints_in
from interop.checkpoint.paths import (
    DEFAULT_NAME,
    DIFFUSERS_NAME,
    NPY,
    NPZ,
    PEFT_NAME,
    SAFETENSORS,
    USUAL_NAMES,
    PathLike,
    as_path,
    split_variant,
    suffix_of,
)
from interop.errors import ArgumentError, FormatError


def file_for(named: PathLike) -> tuple[Path, bool]:
    """The file to write, and whether its folder was named. If so, `file_in` has the last word."""
    path = as_path(named)
    if path.is_dir() or not path.suffix or os.fsdecode(named).endswith("/"):
        return path / DEFAULT_NAME, True
    if suffix_of(path) not in (SAFETENSORS, NPY, NPZ):
        raise ArgumentError(
            f"cannot save as {path.suffix}; end the name with {SAFETENSORS}, {NPY} or {NPZ}, "
            "or with / for a folder"
        )
    return path, False


def file_in(folder: Path, tensor_names: Set[str]) -> Path:
    """The file that a folder's own library reads."""
    if not folder.is_dir():
        return folder / DEFAULT_NAME
    if (folder / "model_index.json").exists():
        raise ArgumentError(
            f"{folder} is a diffusers pipeline, which keeps each model in a folder of its own; "
            "name one of those"
        )
    found = checkpoints_in(folder)
    usual = {
        name: forms
        for name, older in USUAL_NAMES.items()
        if (forms := found.get(name) or found.get(older))
    }
    if not usual:
        _check_nothing_goes_stale(folder, found, tensor_names)
    if len(names := sorted({*usual, *_configured_names(folder)})) > 1:
        raise _unclear(folder, f"could be read from {' or '.join(names)}")
    name = names[0] if names else DEFAULT_NAME
    # A merged model, say, must not take the place of its adapter.
    if name != DEFAULT_NAME and name in usual:
        old_names = _names_in(folder / usual[name][0])
        if old_names and old_names.isdisjoint(tensor_names):
            raise _unclear(
                folder, f"holds {usual[name][0]}, which has none of the tensors being saved"
            )
    return folder / name


def check_shardable(file: Path, sizes: Sequence[int], max_shard_bytes: int | None) -> None:
    if file.name == PEFT_NAME and max_shard_bytes is not None and sum(sizes) > max_shard_bytes:
        raise ArgumentError(f"PEFT reads {PEFT_NAME} only as one file; leave out max_shard_bytes")


def _check_nothing_goes_stale(
    folder: Path, found: dict[str, list[str]], tensor_names: Set[str]
) -> None:
    """An earlier version under another name is refused. An optimizer's state is no obstacle."""
    rivals = [
        forms[0]
        for name, forms in found.items()
        if (suffix_of(Path(name)) == SAFETENSORS or split_variant(name)[1])
        and not _names_in(folder / forms[0]).isdisjoint(tensor_names)
    ]
    if rivals:
        raise _unclear(folder, f"already has some of these tensors in {first_few(rivals)}")


def _configured_names(folder: Path) -> list[str]:
    """A library's configuration may be saved before any weights are."""
    names = [PEFT_NAME] if (folder / "adapter_config.json").exists() else []
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        return names
    # transformers keeps the keys that it does not know, so its own models may carry diffusers' too.
    if isinstance(config, dict) and "_diffusers_version" in config and "model_type" not in config:
        names.append(DIFFUSERS_NAME)
    return names


def _names_in(path: Path) -> set[str]:
    """It is empty for a damaged checkpoint, which a save may well be meant to mend."""
    try:
        return {name_of(steps) for steps, _ in read_contents(path).leaves()}
    except (FileNotFoundError, FormatError):
        return set()


def _unclear(folder: Path, why: str) -> ArgumentError:
    return ArgumentError(f"{folder} {why}; name the file to write, not the folder")
