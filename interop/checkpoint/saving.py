"""`checkpoint.save`: names and checks every tensor, lays out the files, and has them written."""

import contextlib
import numbers
import os
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Literal, TypedDict, Unpack, cast, overload

from interop.api.native import source_or_shards, source_view
from interop.api.results import Results
from interop.api.shards import Piece, Sharded, local_pieces, whole
from interop.api.states import framework_of, leaves_by_name
from interop.api.types import DType, Tensor
from interop.api.views import check_cast
from interop.checkpoint import background, limits, numpy_format, safetensors_format
from interop.checkpoint.background import Writing
from interop.checkpoint.destinations import check_shardable, file_for, file_in
from interop.checkpoint.groups import as_group
from interop.checkpoint.joint_saving import Item, Plan, begin_jointly, detached, save_jointly
from interop.checkpoint.paths import NPY, NPZ, SAFETENSORS, PathLike, suffix_of
from interop.checkpoint.progress import Meter, Progress, reporter
from interop.checkpoint.replacing import Replacement
from interop.checkpoint.stored import Stored
from interop.checkpoint.tree_writer import SplitTree, split_tree
from interop.checkpoint.writing import file_writer, write_tensors
from interop.errors import ArgumentError, ArgumentTypeError, a_type, locate


class _Options(TypedDict, total=False):
    dtype: object
    metadata: Mapping[str, str] | None
    max_shard_bytes: int | None
    group: object
    fsync: bool | None
    progress: Progress


@overload
def save(
    path: PathLike, tree: object, *, wait: Literal[True] = True, **options: Unpack[_Options]
) -> None: ...
@overload
def save(
    path: PathLike, tree: object, *, wait: Literal[False], **options: Unpack[_Options]
) -> Future[None]: ...
@overload
def save(
    path: PathLike, tree: object, *, wait: bool, **options: Unpack[_Options]
) -> Future[None] | None: ...
def save(
    path: PathLike,
    tree: object,
    *,
    dtype: object = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_bytes: int | None = None,
    group: object = None,
    fsync: bool | None = None,
    progress: Progress = None,
    wait: bool = True,
) -> Future[None] | None:
    """Write a model's weights, or all the state of a run, as a checkpoint, in bounded memory.

    After a kill or a full disk, the old checkpoint or the new one is whole.

    Parameters
    ----------
    path : str or path
        A name that ends in .safetensors, .npy or .npz, or a folder. A folder gets
        model.safetensors, or the name that diffusers or PEFT reads if the folder is one of theirs.
    tree : container
        Of tensors from any frameworks and devices, plain values and random generators. `load` gives
        it back, and other readers see the tensors under dotted names. An .npz file keeps only
        those, and a .npy file one tensor.
    dtype : optional
        A type for the tensors of its own kind, or a mapping of old types to new ones. A tensor with
        no axes, such as an optimizer's step count, is not narrowed to under 32 bits.
    metadata : mapping of str to str, optional
        For safetensors. "format" is "pt" unless it is given, since Hugging Face asks for that.
    max_shard_bytes : int, optional
        Splits safetensors into files of this much data, with an index. No tensor is split.
    group : process group or "jax", optional
        For tensors that are sharded over processes, each of which must call `save` with a path in a
        shared folder: a torch process group, or "jax" for all of JAX's processes. Each writes only
        its own part. A tensor that is not sharded is taken from the group's rank 0, and plain
        values must be equal on every rank.
    fsync : bool, optional
        Whether to wait until the disk has it all. By default, only when it replaces a checkpoint,
        so that a power cut cannot lose both.
    progress : True or function, optional
        True prints a line on stderr. A function is called with the bytes done and the total.
    wait : bool
        False returns as soon as there is a snapshot of the tensors, which may then be changed, and
        writes it on a thread. The next save waits for that, and so does the process's exit.

    Returns
    -------
    concurrent.futures.Future or None
        With `wait=False`, a future that is done once the checkpoint is in place. If the save fails
        and nobody asks the future, the next save raises the error, or the process exits with 1.

    Raises
    ------
    DTypeError
        If the format cannot hold a type.
    ArgumentError, ArgumentTypeError
        If a leaf cannot be saved, or it is unclear which file of a folder to replace.
    PeerError
        If another process of the group fails.
    OSError
        If the disk is full, or cannot be written.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     interop.checkpoint.save(folder, {"layers": [np.ones(2)], "step": 3}, dtype="float16")
    ...     interop.checkpoint.load(folder, "numpy")
    {'layers': [array([1., 1.], dtype=float16)], 'step': 3}
    """
    ranks = as_group(group)

    def plan() -> Plan:
        background.await_earlier_save()
        file, is_folder = file_for(path)
        if not wait:  # The program may change its working folder meanwhile.
            file = file.absolute()
        _check_options(suffix_of(file), metadata, max_shard_bytes, group)
        split = _split(tree, suffix_of(file))
        items, report = _items_of(split, dtype, suffix_of(file)), reporter(progress, "Saved")
        if is_folder and ranks.rank == 0:  # Only rank 0 names the files.
            file = file_in(file.parent, items.keys())
        check_shardable(file, [item.nbytes for item in items.values()], max_shard_bytes)
        with_format = {"format": "pt", **(metadata or {})}
        return Plan(file, is_folder, items, with_format, max_shard_bytes, fsync, report, split)

    is_for_numpy = group is None and suffix_of(file_for(path)[0]) != SAFETENSORS

    def save_now() -> None:
        if is_for_numpy:
            _save_for_numpy(plan())
        else:
            save_jointly(ranks, plan)

    def begin() -> Writing:
        writing = _begin_for_numpy(plan()) if is_for_numpy else begin_jointly(ranks, plan)
        return writing._replace(finish=_naming_errors(writing.path)(writing.finish))

    with _naming_errors(path):
        if not wait:
            return background.start(begin, save_now)
        save_now()
        return None


@contextlib.contextmanager
def _naming_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(file_for(path)[0])
        raise


def _begin_for_numpy(plan: Plan) -> Writing:
    copied, _ = detached(plan, {name: item.pieces for name, item in plan.items.items()})
    stack = contextlib.ExitStack()
    replacement = stack.enter_context(Replacement(plan.file, fsync=plan.fsync))

    def finish() -> None:
        with stack:
            _write_for_numpy(copied, replacement)

    return Writing(plan.file, finish, stack.close)


def _save_for_numpy(plan: Plan) -> None:
    with Replacement(plan.file, fsync=plan.fsync) as replacement:
        _write_for_numpy(plan, replacement)


def _write_for_numpy(plan: Plan, replacement: Replacement) -> None:
    meter = Meter(plan.report, sum(item.nbytes for item in plan.items.values()))
    items = {name: (item.pieces[0].view, item.dtype) for name, item in plan.items.items()}
    (_save_npy if suffix_of(plan.file) == NPY else _save_npz)(replacement, items, meter)
    replacement.commit_file()
    meter.finish()


def _check_options(suffix: str, metadata: object, max_shard_bytes: object, group: object) -> None:
    if metadata is not None and not safetensors_format.is_metadata(metadata):
        raise ArgumentTypeError("metadata must map strings to strings")
    if isinstance(metadata, Mapping) and safetensors_format.STRUCTURE in metadata:
        raise ArgumentError(
            f"save writes the metadata's {safetensors_format.STRUCTURE!r} itself; leave it out"
        )
    if max_shard_bytes is not None and not (
        isinstance(max_shard_bytes, numbers.Real) and float(max_shard_bytes) >= 1
    ):
        raise ArgumentError(f"max_shard_bytes must be a positive number, not {max_shard_bytes!r}")
    if suffix != SAFETENSORS and (metadata or max_shard_bytes or group is not None):
        raise ArgumentError(
            f"a {suffix} file takes no metadata=, max_shard_bytes= or group=; save as {SAFETENSORS}"
        )


def _split(tree: object, suffix: str) -> SplitTree:
    if isinstance(tree, SplitTree):
        return tree
    if framework_of(tree) is not None and suffix != NPY:
        raise ArgumentTypeError(
            f"every tensor in a {suffix} file needs a name; pass a dict, or save as {NPY}"
        )
    if suffix == SAFETENSORS:
        return split_tree(tree)
    tensors = {}
    for name, (value, framework, _) in leaves_by_name(tree).items():
        if framework is not None:
            tensors[name] = value
        elif value is not None or not name:
            raise ArgumentTypeError(
                f"at {name!r}: {a_type(value)} is not a tensor, and {suffix} holds nothing else; "
                f"make an array of it, or save as {SAFETENSORS}"
            )
    return SplitTree(tensors, None, {})


def _items_of(tree: SplitTree, dtype: object, suffix: str) -> dict[str, Item]:
    results = Results(dtype=dtype, label="save")
    results.in_tree = suffix != NPY or "" not in tree.tensors
    check = (safetensors_format if suffix == SAFETENSORS else numpy_format).check_writable
    view_of = source_or_shards if suffix == SAFETENSORS else source_view
    items, dtypes = {}, []
    for name, value in tree.tensors.items():
        try:
            source = value if isinstance(value, Stored) else view_of(value)
            tensor = (pieces := _pieces_of(source))[0].view
            is_sharded = isinstance(source, Sharded)
            in_file = results.for_leaf(source.shape, tensor.dtype).dtype_for(tensor.dtype)
            items[name] = item = Item(source.shape, in_file, pieces, is_sharded)
            check_cast(tensor.dtype, item.dtype)
            check(name, item.dtype, item.shape)
        except Exception as error:
            if name:
                locate(error, f"at {name!r}")
            raise
        dtypes.append(tensor.dtype)
    results.check_kinds(dtypes)
    limits.check_tensor_count(len(items))
    if suffix == NPY and len(items) != 1:
        raise ArgumentError(f"{NPY} holds one tensor, not {len(items)}; save as {NPZ}")
    return items


def _pieces_of(source: Any) -> list[Piece]:
    """The command `convert` gives a Stored for what is read only as it is written."""
    if isinstance(source, Stored):
        return [Piece(whole(source.shape), cast(Tensor, source))]
    return local_pieces(source)


def _save_npy(
    replacement: Replacement, items: dict[str, tuple[Tensor, DType]], meter: Meter
) -> None:
    ((tensor, dtype),) = items.values()
    header, place = numpy_format.lay_out(dtype, tensor.shape)
    nbytes = len(header) + place.nbytes
    with file_writer(replacement.part(0), fsync=replacement.fsync, nbytes=nbytes) as write:
        write(memoryview(header), 0)
        write_tensors([(place, tensor)], write, meter)


def _save_npz(
    replacement: Replacement, items: dict[str, tuple[Tensor, DType]], meter: Meter
) -> None:
    with replacement.part(0).open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, (tensor, dtype) in items.items():
                header, place = numpy_format.lay_out(dtype, tensor.shape)
                with archive.open(name + NPY, "w", force_zip64=True) as member:
                    member.write(header)
                    write_tensors([(place, tensor)], lambda data, _: member.write(data), meter)
        if replacement.fsync:
            file.flush()
            os.fsync(file.fileno())
