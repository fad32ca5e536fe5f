"""The JSON index that ties a checkpoint's shards together."""

from pathlib import PurePosixPath

from interop.checkpoint import limits, safetensors_format
from interop.checkpoint.addresses import Place, open_file
from interop.checkpoint.files import File
from interop.errors import FormatError


def read_index(file: File) -> tuple[dict[str, str], str | None]:
    """The shard of each tensor, and the structure of the tree that was saved, if there is one."""
    limits.check_header_size(file.nbytes, "the index")
    text = file.read(0, file.nbytes)
    index = safetensors_format.parse_json(text, "the index")
    shards, metadata = index.get("weight_map"), index.get("metadata")
    structure = metadata.get(safetensors_format.STRUCTURE) if type(metadata) is dict else None
    if type(shards) is not dict or not safetensors_format.is_metadata(shards):
        raise FormatError(
            "it is JSON, but not an index with a weight_map of names to files: it starts with "
            f"{text[:80]!r}"
        )
    limits.check_tensor_count(len(shards))
    paths = {shard: checked_shard(shard) for shard in set(shards.values())}
    return {name: paths[shard] for name, shard in shards.items()}, structure


def checked_shard(shard: str) -> str:
    # As text, since in the hub's cache every shard is a link to somewhere else.
    path = PurePosixPath(shard)
    if path.is_absolute() or ".." in path.parts or not path.parts or not shard.isprintable():
        raise FormatError(f"it names the shard {shard!r}, which is not a file in its folder")
    return str(path)


def shards_of(index: Place) -> set[str]:
    """The files that an index names. It is empty if the index is missing or damaged."""
    try:
        return set(read_index(open_file(index))[0].values())
    except (FileNotFoundError, FormatError):
        return set()
