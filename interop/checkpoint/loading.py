"""`checkpoint.load`: the router decides what each result is, and then the files fill it."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from interop.api import convert
from interop.api.results import Results, TensorMeta
from interop.api.types import Allocator, Buffer
from interop.checkpoint import limits
from interop.checkpoint.contents import (
    Contents,
    Keys,
    Selection,
    Steps,
    is_entry,
    map_leaves,
    name_of,
)
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.files import LocalFile, naming
from interop.checkpoint.mapping import map_file
from interop.checkpoint.origins import Origin, StorageOptions
from interop.checkpoint.progress import Progress, Report, reporter
from interop.checkpoint.reading import Fill, read_tensors
from interop.checkpoint.stored import Stored, Unreadable
from interop.checkpoint.tree_reader import revived
from interop.errors import (
    ArgumentTypeError,
    CopyRequiredError,
    FormatError,
    InteropError,
    LayoutError,
    MissingFileError,
    locate,
)

_MOST_RESTARTS = 3


def load(
    path: Origin,
    to: str | None = None,
    *,
    dtype: object = None,
    device: object = None,
    copy: bool | None = True,
    keys: Keys | None = None,
    allocator: Allocator | str | None = None,
    progress: Progress = None,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> Any:
    """Read a checkpoint into any framework and device, in one pass.

    Parameters
    ----------
    path : str, path or binary file
        A safetensors, .npy, .npz or torch file, the index of a sharded one, a model's folder, or
        one that torch.distributed.checkpoint wrote. A str may be an address that starts with hf://,
        s3://, gs://, az://, http:// or https://.
    to : str, optional
        A framework, as for `interop.convert`. Without one, the results are `Tensor` objects.
    dtype : optional
        A type for the tensors of its own kind, so that "bfloat16" leaves integers alone, or a
        mapping of old types to new ones. A tensor with no axes, such as an optimizer's step count,
        is not narrowed to under 32 bits.
    device : optional
        Where the results are: a device, a JAX sharding, a torch `(device_mesh, placements)`, or a
        function `(name, tensor)` that gives one of those. Each process reads only its own slices.
    allocator : optional
        What provides their memory.
    copy : bool or None
        True gives memory that does not depend on the file. False maps the file, and writes to the
        results stay in this process. None maps what it can, and reads the rest.
    keys : list of str, or function, optional
        The names to load, or a test of a name. Nested names are joined with dots, and the name of
        a container selects all that is in it.
    progress : True or function, optional
        True prints a line on stderr. A function is called with the bytes done and the total.
    verify : bool
        Whether to check the checksums of torch's zip files and of .npz files. A tensor's whole
        storage is read for that, even if it is mapped or only a part of it is wanted.
    storage_options : dict, optional
        For an address: its endpoint, credentials, `timeout` and `retries`. See docs/remote.md.

    Returns
    -------
    dict
        The tensors by name. What `save` or `torch.save` wrote keeps its nesting and its plain
        values, and a .npy file gives its one tensor. An object that only its own code could
        rebuild is a `Placeholder`.

    Raises
    ------
    FormatError
        If a file is damaged, is nothing but an object such as a pickled model, or changes while it
        is read.
    DownloadError
        If a server refuses, fails or stalls.
    MissingFileError, MissingKeyError
        If a file, or a name in `keys`, is not there.
    CopyRequiredError
        If `copy` is False and a tensor cannot be mapped.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     interop.checkpoint.save(folder, {"w": np.ones(2), "steps": np.arange(2)})
    ...     interop.checkpoint.load(folder, "numpy", dtype="float16")
    {'w': array([1., 1.], dtype=float16), 'steps': array([0, 1])}
    """
    results = Results(to, dtype, device, allocator, label="load")
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise ArgumentTypeError(f"copy must be None, True or False, not {copy!r}")
    report = reporter(progress, "Loaded")
    selection = None if keys is None else Selection(keys)
    return with_restarts(
        lambda: read_contents(path, selection, nested=True, storage_options=storage_options),
        lambda contents: _load(contents, results, copy, report, verify),
    )


def with_restarts(find: Callable[[], Contents], use: Callable[[Contents], Any]) -> Any:
    restarts = 0
    while True:
        contents = find()
        try:
            return use(contents)
        except (MissingFileError, FormatError):
            # Shards are not held open, so a save can remove one before its turn comes.
            if restarts == _MOST_RESTARTS or not contents.are_shards_replaced():
                raise
            restarts += 1


def _load(
    contents: Contents, results: Results, copy: bool | None, report: Report, verify: bool
) -> Any:
    results.in_tree = not is_entry(contents.tree)
    loader = _Loader(results, copy)
    try:
        with naming(contents.path):
            entries = [(steps, readable(steps, e)) for steps, e in contents.leaves() if is_entry(e)]
            results.check_kinds(stored.dtype for _, stored in entries)
            if copy is None or copy:
                distinct = {stored.key(): stored.nbytes for _, stored in entries}
                limits.check_growth(sum(distinct.values()), contents.stored_bytes)
            slots = [loader.plan(steps, stored) for steps, stored in entries]
        read_tensors(loader.fills, report, verified=[s for _, s in entries] if verify else ())
    finally:
        contents.release()
    loader.fills.clear()  # Where a target takes a type only by copying, each tensor goes in turn.
    waiting = iter(slots)

    def result_for(steps: Steps, leaf: object) -> object:
        try:
            loaded = next(waiting).deliver() if is_entry(leaf) else leaf
        except InteropError as error:
            if steps:
                locate(error, f"tensor {name_of(steps)!r}")
            raise
        return revived(steps, leaf, loaded)

    return map_leaves(contents.tree, result_for)


class Wanted(NamedTuple):
    """A stored tensor, and the arguments of `load` for it alone."""

    name: str
    stored: Stored
    to: str
    dtype: object
    device: object


def load_each(wanted: list[Wanted], report: Report, verify: bool) -> Iterator[Any]:
    """Reads them all in one pass, each into memory of its own."""
    slots, fills = deque[_Slot](), []
    for name, stored, to, dtype, device in wanted:
        loader = _Loader(Results(to, dtype, device, label="restore"), True)
        slots.append(loader.plan((name,), stored))
        fills += loader.fills
    read_tensors(fills, report, verified=[each.stored for each in wanted] if verify else ())
    return (slots.popleft().deliver() for _ in wanted)


def readable(steps: Steps, entry: Stored | Unreadable) -> Stored:
    if isinstance(entry, Unreadable):
        where = f"{name_of(steps)!r} cannot be read, so leave it out: " if steps else ""
        raise FormatError(where + entry.reason)
    return entry


def meta_of(stored: Stored) -> TensorMeta:
    return TensorMeta(stored.shape, stored.dtype, is_packed=stored.dtype.bits < 8)


@dataclass(slots=True)
class _Slot:
    """A result, or what makes it once the files have been read."""

    result: Any
    make: Callable[[], object] | None = None

    def deliver(self) -> Any:
        if self.result is None and self.make is not None:
            self.result, self.make = self.make(), None
        return self.result


class _Loader:
    """Finds memory for every result, and so every reason to refuse, before any is read."""

    def __init__(self, results: Results, copy: bool | None) -> None:
        self.fills: list[Fill] = []
        self._results, self._copy, self._keeps_ties = results, copy, results.may_share_memory
        self._slots: dict[Hashable, _Slot] = {}
        self._maps: dict[LocalFile, Buffer] = {}

    def plan(self, steps: Steps, stored: Stored) -> _Slot:
        try:
            meta = meta_of(stored)
            device = self._results.device_for(name_of(steps), meta)
            key = stored.key(), self._results.device_key(device)
            if not self._keeps_ties or key not in self._slots:
                self._slots[key] = self._map(stored, device) or self._reserve(stored, meta, device)
        except InteropError as error:
            if steps:
                locate(error, f"tensor {name_of(steps)!r}")
            raise
        return self._slots[key]

    def _map(self, stored: Stored, device: object) -> _Slot | None:
        if self._copy:
            return None
        try:
            if (file := stored.source.file) is None:
                raise CopyRequiredError(
                    "copy=False, but it is compressed, inside a pickle, in pieces, or not in a "
                    "local file, so it cannot be mapped; leave out copy=False"
                )
            if file not in self._maps:
                self._maps[file] = map_file(file, writable=True)
            cast = self._results.for_leaf(stored.shape, stored.dtype).dtype_for(stored.dtype)
            view = stored.view(self._maps[file])
            dtype = None if cast is stored.dtype else cast  # The target may have to narrow it.
            return _Slot(convert(view, self._results.to, dtype=dtype, device=device, copy=False))
        except CopyRequiredError:
            if self._copy is None:
                return None
            raise

    def _reserve(self, stored: Stored, meta: TensorMeta, device: object) -> _Slot:
        results = self._results.for_leaf(stored.shape, stored.dtype)
        pending = results.reserve(meta, device)
        for region, shard in pending.regions.items():
            if (part := stored if region is None else stored.cut(region)) is None:
                raise LayoutError(
                    f"packed {stored.dtype} can be loaded only in runs of whole bytes; split "
                    "it along its first axis, or convert the tensor that `open` gives"
                )
            self.fills.append(Fill(part, shard.result, shard.stream))
        return _Slot(None, partial(results.deliver, pending))
