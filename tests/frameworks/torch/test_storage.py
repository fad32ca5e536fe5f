"""A result keeps its values whatever torch later does to the storage."""

import gc
import io
import pickle
import threading
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import interop
from interop.probes import torch_storage
from tests.support import run_script

SIZE = 4096
SHARES = torch_storage() is not None  # Otherwise a result is a copy.

VIEWS = {
    "Tensor": interop.asarray,
    "numpy": lambda x: interop.convert(x, "numpy"),
    "pyarrow": lambda x: interop.convert(x, "pyarrow", copy=False),
    "jax": lambda x: interop.convert(x, "jax", copy=False),
    "dlpack": lambda x: np.from_dlpack(interop.asarray(x)),
    "memoryview": lambda x: memoryview(interop.asarray(x)),
    "tree": lambda x: interop.convert([x], "numpy")[0],
    "back to torch": lambda x: interop.convert(interop.asarray(x), "torch"),
    "torch's own array": lambda x: interop.asarray(x.numpy()),
}
MOVES = {
    "share_memory_": lambda x: x.share_memory_(),
    "send": lambda x: pickle.loads(ForkingPickler.dumps(x)),
    "resize_": lambda x: x.resize_(4 * SIZE),
    "out": lambda x: torch.zeros(4 * SIZE, out=x.resize_(0)),
    "free": lambda x: x.untyped_storage().resize_(0),
    "set_": lambda x: x.set_(torch.zeros(1)),
}


def view_or_copy(view, source):
    """Where nothing can hold the memory, copy=False must be refused."""
    if SHARES or view not in ("pyarrow", "jax"):
        return VIEWS[view](source)
    with pytest.raises(interop.errors.CopyRequiredError, match="could free"):
        VIEWS[view](source)
    return interop.convert(source, view)


def overwrite_freed_memory():
    return [torch.full((SIZE,), -1.0) for _ in range(16)]


def tensor_over(array):
    """A tensor in memory whose release can be watched."""
    return torch.from_numpy(array), weakref.ref(array)


@pytest.mark.parametrize(
    ("view", "move"),
    [
        (view, move)
        for view in VIEWS
        for move in MOVES
        if view != "torch's own array" or move in ("share_memory_", "send")  # It cannot resize.
    ],
)
def test_a_view_keeps_its_values(view, move):
    source = torch.full((SIZE,), 3.0)
    result = view_or_copy(view, source)
    assert (interop.asarray(result).data_ptr == source.data_ptr()) == SHARES
    MOVES[move](source)
    del source
    others = overwrite_freed_memory()
    assert (np.asarray(result) == 3).all() and others


def test_writes_are_shared_until_torch_moves_the_storage():
    source = torch.zeros(2)
    array = interop.convert(source, "numpy")
    source[0], array[1] = 1, 2
    assert source.tolist() == array.tolist() == [1, 2]
    source.share_memory_()[0] = 5
    again = interop.convert(source, "numpy")
    again[1] = 6
    assert (array.tolist(), source.tolist()) == ([1, 2], [5, 6])


def borrowed_write(tensor):
    with interop.borrow(tensor, write=True) as lent:
        lent.numpy()[:] = 5


WRITES = {
    "copy": lambda x: interop.copy(x, 5),
    "a tree": lambda x: interop.copy({"x": x}, {"x": np.full(2, 5.0)}),
    "torch's own array": lambda x: interop.copy(x.numpy(), 5),
    "borrow": borrowed_write,
    "borrow its array": lambda x: borrowed_write(x.numpy()),
    "take": lambda x: interop.take(np.full(3, 5, "f4"), [0, 1], out=x),
    "stack": lambda x: interop.stack([np.float32(5)] * 2, out=x),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_tensor_even_where_a_view_would_be_a_copy(write):
    WRITES[write](tensor := torch.zeros(2))
    assert tensor.tolist() == [5, 5] and tensor._version > 0


def test_a_kernel_fills_the_tensor_that_it_gives():
    @interop.custom_op(results=lambda x: x)
    def double(out, x):
        out.numpy()[:] = 2 * x.numpy()

    assert double(torch.ones(2)).tolist() == [2, 2]


def test_shared_memory_stays_shared():
    source = torch.zeros(2).share_memory_()
    array = interop.convert(source, "numpy")
    received = pickle.loads(ForkingPickler.dumps(source))
    array[0] = 7
    assert source.is_shared() and received.tolist() == [7, 0]


@torch.no_grad()
def test_a_storage_can_be_freed_and_grown_again_as_in_fsdp():
    parameter, kept = torch.nn.Parameter(torch.zeros(SIZE)), []
    storage = parameter.untyped_storage()
    for step in range(3):
        interop.copy(parameter.detach(), step)
        kept.append(interop.convert(parameter, "numpy"))
        storage.resize_(0)
        with pytest.raises(interop.InteropError, match="freed"):
            interop.asarray(parameter)
        storage.resize_(4 * SIZE)
    assert [set(array) for array in kept] == [{0}, {1}, {2}]


class Both(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        tensor = torch.full((1 << 16,), float(index))
        return tensor, interop.convert(tensor, "numpy")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_may_return_a_tensor_and_its_array():
    loader = torch.utils.data.DataLoader(Both(), None, num_workers=1, collate_fn=tuple)
    assert [(set(a.tolist()), set(b)) for a, b in loader] == [({i}, {i}) for i in range(4)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_workers_batch_has_its_items():
    items = [torch.full((2,), float(i)) for i in range(4)]
    loader = torch.utils.data.DataLoader(items, 2, num_workers=1, collate_fn=interop.stack)
    assert [batch.tolist() for batch in loader] == [[[0, 0], [1, 1]], [[2, 2], [3, 3]]]


def test_a_batch_holds_what_it_has_read():
    sources = [torch.full((SIZE,), float(i)) for i in range(3)]
    others = []

    class Late:
        @property
        def __array_interface__(self):
            for source in sources:
                source.untyped_storage().resize_(0)
            others.extend(overwrite_freed_memory())
            return last.__array_interface__

    last, result = np.full(SIZE, 3, np.float32), np.empty((4, SIZE), np.float32)
    interop.copy_many(list(result), [*sources, Late()])
    assert [set(row) for row in result] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("last", ["tensor", "view"])
def test_the_memory_goes_with_the_last_of_its_users(last):
    tensor, memory = tensor_over(np.ones(2))
    users = {"tensor": tensor, "view": [interop.convert(tensor, "numpy") for _ in range(100)]}
    del tensor
    kept = users.pop(last)
    users.clear()
    assert memory() is not None
    del kept
    assert memory() is None


def test_memory_that_torch_has_left_goes_with_its_view():
    tensor, memory = tensor_over(np.ones(2))
    view = interop.asarray(tensor)
    tensor.share_memory_()
    assert memory() is not None
    del view
    assert memory() is None


def test_slices_of_one_storage_are_each_released_once():
    tensor, memory = tensor_over(np.arange(8, dtype=np.uint8))
    storage = tensor.untyped_storage()
    halves = [torch.empty(0, dtype=torch.uint8).set_(storage[i : i + 4]) for i in (0, 4)]
    views = [interop.convert(half, "numpy") for half in halves]
    halves[0].share_memory_()
    del tensor, storage, halves
    assert np.concatenate(views).tolist() == list(range(8)) and memory() is not None
    del views
    assert memory() is None


def test_threads_may_hold_and_move_at_once():
    wrong = []

    def work(value):
        for _ in range(200):
            source = torch.full((64,), value)
            array = interop.convert(source, "numpy")
            source.resize_(SIZE).zero_()
            wrong.extend(array[array != value])

    threads = [threading.Thread(target=work, args=(i + 1.0,)) for i in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert not wrong


def test_torch_can_still_save_and_clone_lazily():
    source = torch.ones(2)
    lazy = source._lazy_clone()
    interop.copy(lazy, 5)
    torch.save(lazy, file := io.BytesIO())
    assert (source.tolist(), torch.load(io.BytesIO(file.getvalue())).tolist()) == ([1, 1], [5, 5])


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[3:], lambda x: x.view(2, 2).T])
def test_a_shape_that_reaches_past_its_storage_is_refused(part):
    whole = torch.ones(4)
    source = part(whole)
    whole.untyped_storage().resize_(15)
    for use in (
        lambda: interop.asarray(source),
        lambda: interop.copy(source, 0),
        lambda: interop.copy_many([torch.ones(1), source], [0, 0]),
    ):
        with pytest.raises(interop.InteropError, match="byte 16 of a storage that has only 15"):
            use()
    assert interop.asarray(whole.as_strided((3,), (1,))).tolist() == [1, 1, 1]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tensor_that_holds_its_own_view_is_collected(view, requires_grad):
    tensor = torch.ones(16, requires_grad=requires_grad and view != "torch's own array")
    with torch.no_grad():
        tensor.view_of_it = view_or_copy(view, tensor)
    alive = weakref.ref(tensor)
    del tensor
    if alive() is not None:
        gc.collect()
    assert alive() is None


ROUND_TRIPS = {
    "numpy": lambda x: interop.asarray(x).T.numpy(),
    "buffer protocol": lambda x: np.asarray(interop.asarray(x).T),
    "numpy's dlpack": lambda x: np.from_dlpack(interop.asarray(x).T),
    "capsule": lambda x: interop.asarray(interop.asarray(x).T.__dlpack__()),
    "torch": lambda x: interop.convert(interop.asarray(x).T, "torch"),
    "torch and numpy": lambda x: interop.convert(interop.convert(x, "numpy").T, "torch"),
    "torch's own array": lambda x: interop.convert(interop.asarray(x).T, "torch").numpy(),
}


@pytest.mark.parametrize("trip", ROUND_TRIPS)
@pytest.mark.parametrize("start", [np.asarray, torch.from_numpy])
def test_round_trips_keep_no_chain(trip, start):
    array = np.arange(4.0).reshape(2, 2)
    x, memory = start(array), weakref.ref(array)
    del array
    for _ in range(4):
        x = ROUND_TRIPS[trip](x)
    gc.disable()
    try:
        young = len(gc.get_objects(0))
        for _ in range(200):
            x = ROUND_TRIPS[trip](x)
        assert len(gc.get_objects(0)) - young < 50
    finally:
        gc.enable()
    assert x.tolist() == [[0, 1], [2, 3]]
    del x
    assert memory() is None


@pytest.mark.parametrize("step", [1, -1])
def test_a_result_outlives_a_move_to_the_other_kind_of_shared_memory(step):
    first, second = ("file_descriptor", "file_system")[::step]
    printed = run_script(f"""
        import interop, numpy as np, torch
        torch.multiprocessing.set_sharing_strategy({first!r})
        tensor = torch.full((1 << 20,), 7.0).share_memory_()
        assert interop.explain(tensor, "numpy").copies != {SHARES}
        torch.multiprocessing.set_sharing_strategy({second!r})
        arrays = interop.convert(tensor, "numpy"), interop.asarray(tensor.numpy())
        interop.copy(tensor[:1], 3)
        assert tensor[0] == 3
        tensor.share_memory_()
        print(np.min(arrays), np.max(arrays))
    """)
    assert printed.strip() == "7.0 7.0"
