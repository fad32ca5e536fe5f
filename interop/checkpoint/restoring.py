"""`checkpoint.restore`: a new tree in a template's form, with a source's values."""

import os
from collections.abc import Collection
from typing import Any

from interop.api.templates import NamedTree, TorchModule, forms_of
from interop.checkpoint.contents import Contents, Selection, is_entry
from interop.checkpoint.discovery import read_contents
from interop.checkpoint.file_objects import is_file_object
from interop.checkpoint.loading import with_restarts
from interop.checkpoint.matching import Matching
from interop.checkpoint.opening import Checkpoint, described, has_lost_a_file
from interop.checkpoint.origins import StorageOptions
from interop.checkpoint.progress import Progress, reporter
from interop.errors import ArgumentError, FormatError, MissingFileError


def restore(
    template: Any,
    source: Any,
    *,
    strict: bool = True,
    device: object = None,
    progress: Progress = None,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> Any:
    """Build a tree like a template, which needs no values of its own, from a checkpoint.

    It reads only what the template needs, in one pass. Names are matched as in `interop.copy`.

    Parameters
    ----------
    template : tree or torch.nn.Module
        Its tensors may be abstract: on torch's meta device, or JAX's `ShapeDtypeStruct`.
    source : path, Checkpoint or tree
        Whatever `load` takes, an open checkpoint, or a tree, which may hold open checkpoints.
    strict : bool
        False lets the source have other names too, and lets a leaf that has a value keep it if the
        source lacks its name. An abstract leaf is never left as it is.
    device : optional
        Where the abstract leaves go that have no sharding. As for `load`.
    progress, verify, storage_options : optional
        As for `load`.

    Returns
    -------
    tree or torch.nn.Module
        New containers of the template's classes. Each tensor has its template's framework, type,
        device and sharding, in new memory. A module is given its tensors through
        `load_state_dict(..., assign=True)`, and returned. Its parameters that have memory are
        filled in place, so an optimizer that holds them goes on training the module.

    Raises
    ------
    MismatchError
        If names or shapes differ, or a tensor would be left without values.
    DTypeError
        If the template has an integer type that cannot hold a value.
    FormatError, MissingFileError
        As for `load`.

    Examples
    --------
    >>> interop.checkpoint.save("layer", {"weight": np.ones((1, 2)), "bias": np.zeros(1)})
    >>> layer = torch.nn.Linear(2, 1, device="meta")
    >>> interop.checkpoint.restore(layer, "layer").weight.detach()
    tensor([[1., 1.]])
    """
    report, module = reporter(progress, "Restored"), TorchModule.of(template)
    wanted = NamedTree(module.template if module else template)
    forms = forms_of(wanted.leaves, device)
    if device is not None and all(form.is_placed for form in forms.values()):
        raise ArgumentError(
            "device= would have no effect, since every tensor in the template already has a device "
            "or a sharding; leave it out, and use interop.convert to move the template or the "
            "result"
        )
    passed_over: list[str] = []

    def build(tree: object, is_unverified: bool) -> Any:
        whole: list[Checkpoint] = []

        def open_up(checkpoint: Checkpoint) -> object:
            nonlocal is_unverified
            if not has_lost_a_file(checkpoint):
                whole.append(checkpoint)
            inner, verifies = described(checkpoint)
            is_unverified |= verifies
            return inner

        offered = NamedTree(tree, Checkpoint, open_up)
        while offered.split_like(wanted.leaves) | wanted.split_like(offered.leaves):
            pass
        matching = Matching(wanted.leaves, forms, offered.leaves, marks_ties=module is None)
        matching.check(strict, passed_over, module.unsaved if module else ())
        try:
            return wanted.structure.rebuild(matching.read(report, verify and is_unverified))
        except (MissingFileError, FormatError):
            if not any(map(has_lost_a_file, whole)):
                raise
        return build(tree, is_unverified)  # From the maps, since a save has removed a shard.

    def from_files(contents: Contents) -> Any:
        is_lone = is_entry(contents.tree) and "" not in wanted.leaves
        try:
            return build(contents.as_dict() if is_lone else contents.tree, True)
        finally:
            contents.release()

    if isinstance(source, str | bytes | os.PathLike) or is_file_object(source):
        names = wanted.dotted_names()
        selection = None if strict or "" in names else _selection(names, passed_over)
        result = with_restarts(
            lambda: read_contents(source, selection, nested=True, storage_options=storage_options),
            from_files,
        )
    elif storage_options:
        raise ArgumentError("storage_options is for an address, and the source is a tree")
    else:
        result = build(source, False)  # A tensor is verified when it is looked up.
    return module.assign(result) if module else result


def _selection(names: Collection[str], passed_over: list[str]) -> Selection:
    """So that shards with nothing of use are not opened. A name may be a whole list's."""

    def is_wanted(name: str) -> bool:
        ends = [at for at, letter in enumerate(f"{name}.") if letter == "."]
        if not (is_needed := any(name[:end] in names for end in ends)):
            passed_over.append(name)
        return is_needed

    return Selection(is_wanted)
