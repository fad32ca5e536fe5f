import copy
import gc
import itertools
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interop
from interop.delegates import Delegate, DelegatedTensor, DelegateError, Flags
from tests.support import run_script


class Store(Delegate):
    """Keeps each handle's values in an array."""

    def __init__(self):
        self.arrays = {1: np.array([1, 2]), 2: np.array([8, 9])}
        self.calls, self.failing = [], False

    def prepare(self):
        self.note("prepare")

    def copy_from_handle(self, handle, host):
        interop.copy(host, -1)
        self.note("from")
        interop.copy(host, self.arrays[handle])

    def copy_to_handle(self, handle, host):
        self.arrays[handle][:] = -1
        self.note("to")
        self.arrays[handle][:] = host.numpy()

    def free_handle(self, handle):
        self.calls.append(f"free {handle}")

    def note(self, call):
        if self.failing:
            raise OSError("the runtime is busy")
        self.calls.append(call)


def delegated():
    store = Store()
    tensor = DelegatedTensor(store, 2, "int64", handle=1)
    store.calls.clear()
    return store, tensor


STEPS = ["read host", "read handle", "copy in", "edit host", "edit handle", "overwrite handle"]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.booleans())))
def test_only_a_read_of_a_stale_side_copies_and_a_failure_can_be_retried(steps):
    store, tensor = delegated()
    values, stale = [1, 2], "host"

    def run(step, number):
        if step == "read host":
            assert interop.convert({"t": tensor}, "numpy")["t"].tolist() == values
        elif step == "read handle":
            assert store.arrays[tensor.read_handle()].tolist() == values
        elif step == "copy in":
            interop.copy(tensor, number)
            values[:] = number, number
        elif step == "edit host":
            with tensor.edit_host() as host:
                host.numpy()[0] = values[0] = number
        elif step == "edit handle":
            with tensor.edit_handle() as handle:
                store.arrays[handle][1] = values[1] = number
        else:
            with tensor.edit_handle(discard=True) as handle:
                store.arrays[handle][:] = values[:] = number, -number

    for number, (step, fails_first) in enumerate(steps):
        verb, side = step.split()
        copies = verb in ("read", "edit") and side == stale
        if copies and fails_first:
            store.failing = True
            with pytest.raises(DelegateError, match="the runtime is busy"):
                run(step, number)
            store.failing = False
            assert tensor.stale == stale
        run(step, number)
        assert store.calls == [{"host": "from", "handle": "to"}.get(side)] * copies
        store.calls.clear()
        if verb != "read":
            stale = "host" if side == "handle" else "handle"
        elif copies:
            stale = None
        assert tensor.stale == stale


def test_explain_and_a_refused_copy_touch_neither_side():
    store, tensor = delegated()
    assert not interop.explain(tensor, "numpy").copies
    with pytest.raises(ValueError, match="broadcast"):
        interop.copy(tensor, [1, 2, 3])
    assert (store.calls, tensor.stale) == ([], "host")


def test_an_overwrite_that_fails_leaves_the_hosts_values():
    store, tensor = delegated()
    tensor.read_host()
    with pytest.raises(KeyError), tensor.edit_handle(discard=True) as handle:
        store.arrays[handle][0] = 99
        raise KeyError
    assert store.arrays[tensor.read_handle()].tolist() == [1, 2]


def test_no_view_can_write_behind_its_back():
    _, tensor = delegated()
    array = interop.convert(tensor, "numpy")
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        interop.copy(interop.asarray(tensor), 5)
    assert memoryview(tensor.read_host().buffer).readonly


def test_an_edit_that_fails_after_a_read_still_makes_the_host_stale():
    store, tensor = delegated()
    with pytest.raises(KeyError), tensor.edit_handle() as handle:
        tensor.read_host()
        store.arrays[handle][:] = 3
        raise KeyError
    assert tensor.read_host().tolist() == [3, 3]


def test_it_is_both_source_and_destination_of_a_batch():
    store, tensor = delegated()
    before, after = np.zeros((2, 2))
    interop.copy_many([before, tensor, after], [tensor, 7, tensor])
    assert (before.tolist(), after.tolist()) == ([1, 2], [7, 7])
    assert store.arrays[tensor.read_handle()].tolist() == [7, 7]


@pytest.mark.parametrize(("holds_values", "values"), [(True, [8, 9]), (False, [1, 2])])
def test_a_handle_is_freed_once_on_replacement_or_release(holds_values, values):
    store, tensor = delegated()
    for _ in range(2):
        tensor.set_handle(2, holds_values=holds_values)
    assert store.arrays[tensor.read_handle()].tolist() == values
    host = tensor.read_host()
    tensor.release(), tensor.release()
    with pytest.raises(DelegateError, match="released"):
        interop.asarray(tensor)
    del tensor
    gc.collect(1)
    assert [call for call in store.calls if "free" in call] == ["free 1", "free 2"]
    assert host.tolist() == values


def test_dropping_it_frees_the_handle_even_while_a_view_lives():
    store, tensor = delegated()
    array = interop.convert(tensor, "numpy")
    del tensor
    assert store.calls == ["from", "free 1"] and array.tolist() == [1, 2]


def test_prepare_runs_once_and_a_failure_takes_no_handle():
    store = Store()
    store.failing = True
    with pytest.raises(DelegateError, match="prepare of"):
        DelegatedTensor(store, 2, "int64", handle=1)
    store.failing = False
    for _ in range(2):
        assert DelegatedTensor(store, 2, "int64").read_host().tolist() == [0, 0]
    assert store.calls == ["prepare"]


def test_a_missing_callback_is_an_error():
    with pytest.raises(DelegateError, match="no new_handle"):
        DelegatedTensor(Delegate(), 2, "int8").read_handle()
    tensor = DelegatedTensor(Delegate(), 2, "int8", handle=1)
    with pytest.raises(DelegateError, match="no copy_from_handle"):
        tensor.read_host()
    interop.copy(tensor, 1)
    with pytest.raises(DelegateError, match="no copy_to_handle"):
        tensor.read_handle()
    with pytest.raises(DelegateError, match="no free_handle"):
        tensor.release()


class Contradictory(Delegate):
    flags = Flags.REQUIRE_PROPAGATED_SHAPES


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: DelegatedTensor(None, 2, "int8"), "expected a Delegate"),
        (lambda: DelegatedTensor(Store(), -2, "int8"), "negative"),
        (lambda: DelegatedTensor(Store(), 2, "string"), "no fixed size"),
        (lambda: DelegatedTensor(Contradictory(), 2, "int8"), "needs ALLOW_DYNAMIC_TENSORS"),
        (lambda: delegated()[1].set_handle(None, holds_values=True), "cannot be None"),
        (lambda: copy.copy(delegated()[1]), "cannot be pickled or copied"),
    ],
)
def test_bad_arguments(action, cause):
    with pytest.raises(interop.InteropError, match=cause):
        action()


def write_by_copy(store, tensor, value):
    interop.copy(tensor, value)


def write_by_host(store, tensor, value):
    with tensor.edit_host() as host:
        host.numpy()[:] = value


def write_by_handle(store, tensor, value):
    with tensor.edit_handle() as handle:
        store.arrays[handle][:] = value


@pytest.mark.parametrize("write", [write_by_copy, write_by_host, write_by_handle])
def test_arrays_kept_in_a_loop_keep_their_values(write):
    store, tensor = delegated()
    kept = []
    for value in range(3):
        write(store, tensor, value)
        kept.append(interop.convert(tensor, "numpy"))
    assert np.array(kept).tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("write", [write_by_copy, write_by_host, write_by_handle])
def test_the_host_side_is_reused_once_its_readers_have_gone(write):
    store, tensor = delegated()
    first = tensor.read_host().buffer.describe().allocation_id
    write(store, tensor, 5)
    assert tensor.read_host().buffer.describe().allocation_id == first


def test_a_partial_edit_starts_from_the_values_that_a_reader_keeps():
    _, tensor = delegated()
    before = tensor.read_host()
    with tensor.edit_host() as host:
        interop.copy(host[0], 7)
    assert (before.tolist(), tensor.read_host().tolist()) == ([1, 2], [7, 2])


def test_the_blocks_own_tensor_is_read_only_afterwards():
    store, tensor = delegated()
    with tensor.edit_host() as host:
        interop.copy(host, 3)
    tensor.read_handle()
    with pytest.raises(ValueError, match="read-only"):
        host.numpy()[0] = 5
    assert tensor.stale is None
    write_by_handle(store, tensor, 4)
    assert (tensor.read_host().tolist(), host.tolist()) == ([4, 4], [3, 3])


def test_an_array_that_outlives_its_block_still_reaches_the_handle():
    store, tensor = delegated()
    with tensor.edit_host() as host:
        array = host.numpy()
    tensor.read_handle()
    before = tensor.read_host()
    array[0] = 5
    assert store.arrays[tensor.read_handle()].tolist() == [5, 2]
    write_by_handle(store, tensor, 6)
    array[1] = 7
    del array
    assert store.arrays[tensor.read_handle()].tolist() == [6, 7]
    assert (tensor.stale, before.tolist()) == (None, [1, 2])


@pytest.mark.parametrize("side", ["host", None, "handle"])
@pytest.mark.parametrize("write", [interop.copy, lambda a, b: interop.copy_many([a], [b])])
def test_ctrl_c_at_any_point_of_a_copy_leaves_the_sides_together(side, write):
    for point in itertools.count():
        store, tensor = delegated()
        if side != "host":
            tensor.read_host()
        if side == "handle":
            interop.copy(tensor, [1, 2])
        calls = itertools.count()

        def interrupt(frame, event, argument, calls=calls, point=point):
            if event == "call" and next(calls) == point:
                raise KeyboardInterrupt

        previous = sys.gettrace()
        try:
            sys.settrace(interrupt)
            write(tensor, 9)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        values = tensor.read_host().tolist()
        assert store.arrays[tensor.read_handle()].tolist() == values in ([1, 2], [9, 9])
    assert point > 2


def test_a_tensor_that_outlives_the_modules_frees_its_handle_quietly():
    script = """
        import os, sys
        from interop.delegates import Delegate, DelegatedTensor

        class Freeing(Delegate):
            copy_from_handle = copy_to_handle = None
            free_handle = staticmethod(print)

        sys.kept = list(sys.modules.values())  # So that Python empties them, the newest first.
        os.kept = DelegatedTensor(Freeing(), 2, "int8", "freed")
    """
    assert run_script(script, no_stderr=True) == "freed\n"
