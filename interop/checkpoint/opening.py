"""`checkpoint.open`: a mapping of tensors whose bytes are read only when they are used."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NoReturn, Self

from interop.api import register_container
from interop.api.results import Results
from interop.api.views import mark_immutable, mark_readonly
from interop.checkpoint import limits
from interop.checkpoint.contents import DROP, Contents, Steps, is_entry, map_leaves
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.files import naming
from interop.checkpoint.loading import meta_of, readable
from interop.checkpoint.mapping import map_file
from interop.checkpoint.origins import Origin, StorageOptions
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.reading import Fill, read_tensors
from interop.checkpoint.stored import PLAIN, Stored
from interop.checkpoint.tree_reader import Outline
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    FormatError,
    MissingFileError,
    MissingKeyError,
)


class Checkpoint(Mapping[Any, Any]):
    """What `open` gives: a read-only mapping of names to `Tensor` objects, and a context manager.

    Tensors that have been looked up outlive `close`.

    Attributes
    ----------
    metadata : mapping of str to str
        A safetensors file's own. It is empty for other formats.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     interop.checkpoint.save(folder, {"w": np.ones(2)}, metadata={"step": "7"})
    ...     with interop.checkpoint.open(folder) as checkpoint:
    ...         list(checkpoint), checkpoint.metadata["step"]
    (['w'], '7')
    """

    def __init__(self, contents: Contents, *, verify: bool = True) -> None:
        self.metadata: Mapping[str, str] = MappingProxyType(contents.metadata)
        self._contents, self._verify = contents, verify
        self._has_checks = verify and any(file.checksums for file in contents.files)
        self._entries = _without_placeholders(contents.as_dict())
        # Now, so that every tensor is of one version even if a save replaces the files.
        self._maps = {file.file: map_file(file.file) for file in contents.files if file.file}
        self._is_closed = False

    def __getitem__(self, key: object) -> Any:
        if key not in self._entries:
            left_out = key in self._contents.as_dict()
            why = ", except as an object that only its own code could rebuild" * left_out
            raise MissingKeyError(f"{self._contents.path} has no {key!r}{why}")
        return self._look_up({key: self._entries[key]})[key]

    def _look_up(self, entries: dict[Any, Any]) -> Any:
        """Those that cannot be mapped are read together."""
        self._check_open()
        fills: list[Fill] = []
        found: list[Stored] = []

        def tensor_for(steps: Steps, leaf: Any) -> object:
            if not is_entry(leaf):
                return leaf
            found.append(stored := readable(steps, leaf))
            if _is_mappable(stored):
                assert stored.source.file is not None
                stored.source.file.check_unchanged()
                return mark_readonly(stored.view(self._maps[stored.source.file]))
            limits.check_growth(stored.nbytes, self._contents.stored_bytes)
            (pending,) = Results(label="open").reserve(meta_of(stored)).regions.values()
            fills.append(Fill(stored, pending.result))
            return fills[-1].destination

        with naming(self._contents.path):
            values = map_leaves(entries, tensor_for)
            if fills or self._has_checks:
                read_tensors(fills, verified=found if self._verify else ())
            if not fills:
                return values
            read = {id(fill.destination) for fill in fills}
            return map_leaves(values, lambda _, v: mark_immutable(v) if id(v) in read else v)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ArgumentError(f"{self._contents.path} has been closed")

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        """Let go of the files. Each stays mapped until its last tensor has gone.

        Examples
        --------
        >>> interop.checkpoint.save("small.safetensors", {"w": np.ones(2)})
        >>> checkpoint = interop.checkpoint.open("small.safetensors")
        >>> w = checkpoint["w"]
        >>> checkpoint.close()
        >>> w.tolist()
        [1.0, 1.0]
        """
        self._maps, self._is_closed = {}, True
        self._contents.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("an open checkpoint cannot be pickled; pass its path, or dict(it)")

    def __repr__(self) -> str:
        return f"<Checkpoint {str(self._contents.path)!r}, {len(self):,} keys>"


def described(checkpoint: Checkpoint) -> tuple[object, bool]:
    """The tree that `load` would give, with its tensors unread, and whether to verify them."""
    checkpoint._check_open()
    contents = checkpoint._contents
    tree = contents.as_dict()
    if contents.structure is not None:
        tree = Outline(contents.structure, tree, None).around(tree, contents.is_as_saved)
    if has_lost_a_file(checkpoint):
        tree = checkpoint._look_up({"": tree})[""]
    return tree, checkpoint._verify


def has_lost_a_file(checkpoint: Checkpoint) -> bool:
    """Whether a save has removed one of its shards, which can then be read only through its map."""
    return not all(file.is_readable() for file in checkpoint._maps)


def _without_placeholders(tree: dict[Any, Any]) -> dict[Any, Any]:
    kept = map_leaves(tree, lambda _, leaf: DROP if isinstance(leaf, Placeholder) else leaf)
    return {} if kept is DROP else kept


def _is_mappable(stored: Stored) -> bool:
    return stored.source.file is not None and stored.encoding == PLAIN and stored.nbytes > 0


def open(
    path: Origin, *, verify: bool = True, storage_options: StorageOptions = None
) -> Checkpoint:
    """Read a checkpoint's headers, and map its tensors without reading them.

    Parameters
    ----------
    path : str, path or binary file
        A safetensors, .npy, .npz or torch file, the index of a sharded one, a model's folder, or
        one that torch.distributed.checkpoint wrote. A str may be an address that starts with hf://,
        s3://, gs://, az://, http:// or https://.
    verify : bool
        Whether to check the checksums of torch's zip files and of .npz files. A tensor's whole
        storage is read for that, once, when it is first looked up.
    storage_options : dict, optional
        For an address: its endpoint, credentials, `timeout` and `retries`. See docs/remote.md.

    Returns
    -------
    Checkpoint
        Its values are read-only tensors. A view of one, such as `checkpoint["w"][:8].T`, reads
        only the pages that it needs. An entry that cannot be mapped, such as a remote one, is read
        whole when it is looked up. `convert` copies them unless `copy` is False, since their file
        could be rewritten. What `load` would give a `Placeholder` for is left out.

    Raises
    ------
    FormatError
        If a file is damaged, or is nothing but an object such as a pickled model.
    MissingFileError
        If a file is not there.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     interop.checkpoint.save(folder, {"w": np.arange(6).reshape(3, 2)})
    ...     with interop.checkpoint.open(folder) as checkpoint:
    ...         checkpoint["w"][1:].T.tolist()
    [[2, 4], [3, 5]]
    """
    while True:
        contents = read_contents(path, storage_options=storage_options)
        try:
            return Checkpoint(contents, verify=verify)
        except (MissingFileError, FormatError):
            if not contents.are_shards_replaced():
                raise


register_container(
    Checkpoint,
    lambda tree: (tree._look_up(dict(tree._entries)), None),
    lambda _, children: children,
)
