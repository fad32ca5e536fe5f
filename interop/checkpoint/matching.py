"""Decides where each leaf of a restored tree comes from, and then reads them all together."""

import copy
import warnings
from collections.abc import Collection, Hashable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from interop.api import asarray, convert, states, templates
from interop.api.native import source_or_shards
from interop.api.states import Leaf
from interop.api.templates import Form
from interop.api.tree_copy import mismatch_error
from interop.api.types import DType, Tensor
from interop.checkpoint.contents import first_few, is_entry
from interop.checkpoint.loading import Wanted, load_each, readable
from interop.checkpoint.mapping import stored_under
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.progress import Report
from interop.checkpoint.stored import Stored
from interop.checkpoint.tree_reader import SavedGenerator, StoredKeys, revived
from interop.errors import DTypeError, a_type, locate


class _Source(NamedTuple):
    """A tensor of the source. `values` is a Stored, a Tensor or a sharded tensor."""

    values: Any
    dtype: DType
    shape: tuple[int, ...]
    identity: Hashable


class Matching:
    def __init__(
        self,
        leaves: dict[str, Leaf],
        forms: dict[str, Form],
        offered: dict[str, Leaf],
        *,
        marks_ties: bool,
    ) -> None:
        self._leaves, self._forms, self._offered = leaves, dict(forms), offered
        self._marks_ties = marks_ties
        self._values: dict[str, object] = {}
        self._sources: dict[str, _Source] = {}
        self._misfits: list[str] = []
        self._obstacles: dict[str, str] = {}
        for name in leaves:
            try:
                if name not in forms and (why := _passed_over(name, leaves[name].value, offered)):
                    self._obstacles[name] = why
                elif name in offered and not (name in forms and templates.is_blank(offered[name])):
                    self._match(name, leaves[name].value, offered[name])
            except Exception as error:
                locate(error, f"at {name!r}")
                raise
        # Each variable's names. The first that the source has stands for those that it lacks.
        self._ties: dict[Hashable, list[str]] = {}
        for name, form in self._forms.items():
            self._ties.setdefault(name if form.tie is None else form.tie, []).append(name)

    def _match(self, name: str, old: Any, leaf: Leaf) -> None:
        new, form = leaf.value, self._forms.get(name)
        is_tensor = is_entry(new) or leaf.framework is not None
        if form is None and is_tensor and isinstance(old, Number | np.generic):
            source = self._sources[name] = _source_of(new)
            as_number = _as_scalar if isinstance(old, np.generic) else _as_python_number
            form = self._forms[name] = Form("numpy", source.dtype, (), "cpu", finish=as_number)
        elif form is None:
            if (why := _obstacle_between(old, new)) is None:
                self._values[name] = new
            elif not (old is None and is_tensor):  # None says that nothing is expected here.
                self._obstacles[name] = why
            return
        elif is_tensor:
            self._sources[name] = _source_of(new)
        elif isinstance(new, Number):
            self._sources[name] = _source_of(np.asarray(new))
        else:
            self._obstacles[name] = f"{_a(new)} cannot fill a tensor"
            return
        if (shape := self._sources[name].shape) != form.shape:
            self._misfits.append(f"{name} is {shape}, and must be {form.shape}")
        elif (needed := _algorithm_of(old)) and (saved := _algorithm_of(new)) not in (None, needed):
            self._obstacles[name] = (
                f"the source's random key is for {saved}, but the template's is for {needed}"
            )

    def check(self, strict: bool, passed_over: list[str], unsaved: Collection[str]) -> None:
        """`passed_over` has the source's other names, and `unsaved` those of no state dict."""
        matched = self._values.keys() | self._sources.keys()
        filled = matched.union(*(names for names in self._ties.values() if matched & {*names}))
        leaves, offered = self._leaves, self._offered
        missing = [n for n in leaves if n not in filled and not templates.is_blank(leaves[n])]
        unexpected = [
            name
            for name, leaf in offered.items()
            if name not in matched and name not in self._obstacles and not templates.is_blank(leaf)
        ]
        empty = [n for n in missing if n in self._forms and self._forms[n].is_abstract]
        is_disjoint = bool(missing) and all(templates.is_blank(leaves[n]) for n in matched)
        is_unmatched = strict and bool(missing or unexpected)
        if not (self._misfits or self._obstacles or empty or is_disjoint or is_unmatched):
            return
        advice = "Rename the source's keys, or pass strict=False to restore those that match"
        if is_disjoint and not self._obstacles:
            advice = (
                "No name is in both trees; rename the source's keys, or nest it to add a prefix"
            )
        elif hidden := [n for n in empty if n in unsaved or n.rpartition(".")[0] in unsaved]:
            advice = (
                f"No state_dict has {first_few(hidden)}, which the module computes when it is "
                "built; build that part again, off the meta device, before restore"
            )
        elif self._obstacles:
            advice = "Change these in the template, or leave them out, or pass a state_dict()"
        elif empty:
            advice = (
                "These have no data in the template, so the source must have them; add their names "
                "to the source"
            )
        elif self._misfits:
            advice = "Transpose or cut the source's tensors, or change the template"
        raise mismatch_error(
            missing, unexpected + passed_over, self._obstacles, self._misfits, [], advice
        )

    def read(self, report: Report, verify: bool) -> list[object]:
        """A value for each leaf of the template."""
        results = {name: leaf.value for name, leaf in self._leaves.items()}
        results |= {name: _new_value(name, value) for name, value in self._values.items()}
        # For each variable, the first name of each distinct tensor that the source has for it.
        firsts: dict[Hashable, str] = {}
        for tie, names in self._ties.items():
            for name in filter(self._sources.__contains__, names):
                firsts.setdefault((tie, self._sources[name].identity), name)
        made = self._make(list(firsts.values()), report, verify)
        for tie, names in self._ties.items():
            found = {n: firsts[tie, self._sources[n].identity] for n in names if n in self._sources}
            if found:
                results |= self._tied(names, found, made)
        return list(results.values())

    def _make(self, names: list[str], report: Report, verify: bool) -> dict[str, Any]:
        stored = {name: None for name in names if isinstance(self._sources[name].values, Stored)}
        loaded = load_each([self._wanted(name) for name in stored], report, verify)
        made = {}
        for name in names:
            source, form = self._sources[name], self._forms[name]
            try:
                values = next(loaded) if name in stored else source.values
                is_narrowed = _may_change_values(source.dtype, form.dtype)
                if is_narrowed:
                    _check_fits(convert(values, "numpy", device="cpu"), form.dtype)
                if is_narrowed or name not in stored:
                    if form.device is None:  # Or a sharded source would keep its placement.
                        values = asarray(values, device="cpu")
                    values = convert(
                        values, form.to, dtype=form.dtype, device=form.device, copy=True
                    )
                made[name] = form.finish(values)
            except Exception as error:
                locate(error, f"at {name!r}")
                raise
        return made

    def _wanted(self, name: str) -> Wanted:
        source, form = self._sources[name], self._forms[name]
        if _may_change_values(source.dtype, form.dtype):
            return Wanted(name, source.values, "numpy", None, None)
        return Wanted(name, source.values, form.to, form.dtype, form.device)

    def _tied(
        self, names: list[str], found: dict[str, str], made: dict[str, Any]
    ) -> dict[str, Any]:
        """The results for one variable's names. `found` says which of `made` each was read as."""
        first, *others = dict.fromkeys(found.values())
        differing = [name for name in others if not templates.are_equal(made[first], made[name])]
        results = {name: made[found[name]] for name in found if found[name] in differing}
        if results:
            warnings.warn(
                f"the template ties {first} to {first_few(list(results))}, but the source has "
                "other values for them, so they are no longer tied",
                stacklevel=2,
            )
        still_tied, shared = [name for name in names if name not in results], made[first]
        if self._marks_ties and len(still_tied) > 1:
            shared = templates.as_one_variable(shared)
        return results | dict.fromkeys(still_tied, shared)


def _as_scalar(array: Any) -> object:
    return array[()]


def _as_python_number(array: Any) -> object:
    return array.item()


def _a(value: object) -> str:
    if isinstance(value, SavedGenerator):
        return f"a {value.kind}"
    if isinstance(value, Placeholder):
        return f"a {value.class_name} that was not loaded"
    return "a tensor" if is_entry(value) else a_type(value)


def _passed_over(name: str, old: object, offered: Collection[str]) -> str | None:
    """Why a template's leaf that is no tensor must not be kept as it is, even without `strict`."""
    is_empty = templates.is_empty_dict(old)  # As in a new optimizer, whose moments would be lost.
    if templates.is_value(old) and not is_empty:
        return None
    if any(other.startswith(f"{name}.") for other in offered):
        if is_empty:
            return (
                "it is an empty dict in the template, but not in the source; read it with "
                "checkpoint.load"
            )
        return f"{_a(old)} is not a container or a plain value"
    module = templates.TorchModule.of(old)
    return f"{_a(old)} has tensors on the meta device" if module and module.is_abstract else None


def _obstacle_between(old: object, new: object) -> str | None:
    """Why a template's leaf that is no tensor cannot take the source's."""
    kind = new.kind if isinstance(new, SavedGenerator) else states.generator_kind(new)
    if old is new:
        return None
    if not templates.is_value(old):
        return f"{_a(old)} is not a container or a plain value"
    is_alike = old is None or kind == states.generator_kind(old)
    return (
        None
        if is_alike and (kind or templates.is_value(new))
        else f"{_a(new)} cannot fill {_a(old)}"
    )


def _new_value(name: str, value: object) -> object:
    if isinstance(value, SavedGenerator):
        return revived((name,), value, None)
    if kind := states.generator_kind(value):
        return states.new_generator(kind, states.generator_state(value))
    return copy.deepcopy(value) if templates.is_value(value) else value


def _algorithm_of(keys: object) -> str | None:
    if isinstance(keys, StoredKeys):
        return keys.algorithm
    return states.key_algorithm(keys) if states.is_key(keys) else None


def _source_of(value: Any) -> _Source:
    if not is_entry(value):
        value = (
            states.key_data(value) if states.is_key(value) else templates.without_gradient(value)
        )
        view = source_or_shards(value)
        if not isinstance(view, Tensor):
            return _Source(value, DType(value.dtype), view.shape, id(value))
        # A view of an open checkpoint is read from its file, and not through its map.
        if (value := stored_under(view)) is None:
            return _Source(view, view.dtype, view.shape, states.view_key(view))
    stored = readable((), value)
    return _Source(stored, stored.dtype, stored.shape, stored.key())


def _may_change_values(old: DType, new: DType) -> bool:
    """Floats round as in any cast, but a count or a seed that wraps would be another number."""
    return new.kind in ("integer", "bool") and not np.can_cast(old.name, new.name)


def _check_fits(values: Any, dtype: DType) -> None:
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(dtype.name) != values]
    if changed.size:
        raise DTypeError(f"the template's {dtype} cannot hold the value {changed.flat[0]}")
