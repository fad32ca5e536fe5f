"""`share` and the shared allocator, within one process and across `multiprocessing`."""

import collections
import copy
import dataclasses
import multiprocessing
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.transfer import fd_store, share
from tests.support import run_script
from tests.transfer import samples, workers
from tests.transfer.samples import VIEWS, assert_equal, sample
from tests.transfer.workers import LARGE, WAIT, filled, values

METHODS = ("fork", "spawn", "forkserver")

# JAX warns of any fork once it has been used. These children never call it.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")


def by_handle(obj):
    return pickle.loads(ForkingPickler.dumps(obj))


def is_shared(tensor):
    return by_handle(tensor).data_ptr == tensor.data_ptr


@pytest.mark.parametrize("name", samples.FIXED_SIZE)
def test_every_view_of_every_dtype_is_shared_and_sent_as_a_view(name):
    original = sample(name)
    whole = share(original)
    for view in VIEWS.values():
        assert_equal(share(view(original)), view(original))
        received = by_handle(view(whole))
        assert_equal(received, view(original))
        if received.size:
            assert (received.data_ptr, received.strides) == (
                view(whole).data_ptr,
                view(whole).strides,
            )


@pytest.mark.parametrize("name", samples.SUB_BYTE)
def test_packed_values_are_shared(name):
    tensor = share(samples.packed(name))
    assert is_shared(tensor)
    assert_equal(by_handle(tensor), samples.packed(name))


def test_containers_ties_and_other_leaves_are_kept():
    import jax.numpy as jnp
    import torch

    @dataclasses.dataclass
    class Batch:
        image: object
        rest: object

    pair = collections.namedtuple("pair", "first second")
    array, lazy = np.arange(3, dtype=">i4"), torch.tensor([1 + 2j], requires_grad=True).conj()
    tree = share(Batch(jnp.ones(2), {"tied": pair(array, array[:]), "more": [lazy, "name", 3]}))
    assert type(tree) is Batch and type(tree.rest["tied"]) is pair
    assert tree.rest["tied"].first is tree.rest["tied"].second
    assert tree.rest["more"][1:] == ["name", 3]
    tensors = [tree.image, tree.rest["tied"].first, tree.rest["more"][0]]
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [0, 1, 2], [1 - 2j]]
    assert all(is_shared(t) and t.is_aligned() and not t.readonly for t in tensors)


def test_objects_and_private_tensors_travel_by_value():
    private = sample("int8")
    tree = by_handle([share(samples.object_samples()), private])
    for name, expected in samples.object_samples().items():
        assert_equal(tree[0][name], expected)
    assert_equal(tree[1], private)
    assert not is_shared(private)


def test_a_leaf_that_fails_is_named_and_nothing_is_left():
    before = interop.memory.stats()["cpu"].live_bytes
    with pytest.raises(interop.InteropError, match=r"at \['b'\]\[0\]: a MaskedArray is masked"):
        share({"a": np.ones(LARGE), "b": [np.ma.masked_array([1])]})
    assert interop.memory.stats()["cpu"].live_bytes == before
    with pytest.raises(TypeError, match="neither a tensor"):
        share("text")


def test_shared_memory_is_recognised_after_a_trip_through_a_framework():
    tensor = share(np.arange(100.0))
    assert share(tensor) is tensor
    for target in ("numpy", "torch"):
        again = share(interop.convert(tensor, target)[10:])
        assert again.data_ptr == tensor.data_ptr + 80 and is_shared(again)
    assert by_handle(share(samples.frozen(tensor))).readonly


def test_pickle_and_deepcopy_of_a_shared_tensor_are_private_copies():
    tensor = filled(1)
    for result in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert values(result) == {1} and not is_shared(result)


def test_the_allocator_serves_every_way_of_asking_and_stacks():
    counted = interop.memory.Statistics("shared")
    with interop.memory.use("shared"):
        scoped = interop.asarray(np.ones(3), dtype="float16")
    tensors = [
        scoped,
        interop.empty(LARGE, "uint8", allocator=counted),
        interop.asarray(interop.convert(np.ones(3), "numpy", copy=True, allocator="shared")),
    ]
    assert all(map(is_shared, tensors)) and counted.live_bytes == LARGE
    assert scoped.buffer.describe().allocator_name == "shared"


def test_a_sent_tensor_cannot_be_moved_and_a_moved_one_cannot_be_sent():
    old = filled(1)
    new = old.move()
    for use in (by_handle, share):
        with pytest.raises(interop.InteropError, match="has been moved"):
            use(old)
    by_handle(new)
    assert not new.can_move


def test_dropped_memory_is_reused_but_not_while_a_handle_is_on_its_way():
    interop.memory.trim()
    address = filled(1).data_ptr
    assert interop.memory.stats()["cpu"].cached_bytes >= LARGE
    assert values(interop.zeros(LARGE, "uint8", allocator="shared")) == {0}
    tensor = filled(2)
    assert tensor.data_ptr == address
    message = bytes(ForkingPickler.dumps(tensor))
    del tensor
    assert filled(3).data_ptr != address
    interop.memory.trim()
    assert interop.memory.stats()["cpu"].cached_bytes == 0
    assert values(pickle.loads(message)) == {2}


@pytest.mark.parametrize("meanwhile", [lambda: filled(2), interop.memory.trim])
def test_a_spent_handle_is_an_error_and_never_other_data(meanwhile):
    interop.memory.trim()
    message = bytes(ForkingPickler.dumps(filled(1)))
    assert values(pickle.loads(message)) == {1}
    _kept = meanwhile()
    with pytest.raises(interop.InteropError, match="is gone"):
        pickle.loads(message)


def test_threads_allocate_send_and_drop_at_once():
    stop = threading.Event()

    def work(seed):
        rng, held = random.Random(seed), collections.deque(maxlen=5)
        for _ in range(400):
            value = rng.randrange(256)
            held.append((value, by_handle(filled(value, rng.choice([1, 60_000, LARGE])))))
            assert all(values(tensor) == {value} for value, tensor in held)

    def trim():
        while not stop.wait(1e-3):
            interop.memory.trim()

    with ThreadPoolExecutor(4) as pool:
        trimming = pool.submit(trim)
        try:
            list(pool.map(work, range(3)))
        finally:
            stop.set()
        trimming.result()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("channel", ["queue", "pipe", "pool", "executor"])
def test_both_sides_see_the_same_memory(method, channel, start):
    context = multiprocessing.get_context(method)
    tree = {"large": filled(1), "small": filled(5, 8), "view": filled(9)[::-7]}
    assert len(ForkingPickler.dumps(tree["large"])) < 400
    if channel == "queue":
        there, back = context.Queue(), context.Queue()
        start(method, workers.echo, there.get, back.put)
        there.put(tree)
        result = back.get(timeout=WAIT)
    elif channel == "pipe":
        near, far = context.Pipe()
        start(method, workers.echo, far.recv, far.send)
        near.send(tree)
        result = workers.receive(near)
    elif channel == "pool":
        with context.Pool(1) as pool:
            result = pool.apply_async(workers.increment, [tree]).get(WAIT)
    else:
        with ProcessPoolExecutor(1, context) as executor:
            result = executor.submit(workers.increment, tree).result(WAIT)
    assert [values(tensor) for tensor in tree.values()] == [{2}, {6}, {10}]
    assert all(result[name].data_ptr == tree[name].data_ptr for name in tree)


@pytest.mark.parametrize("method", METHODS)
def test_a_tensor_is_an_argument_of_a_process(method, start):
    tensor = filled(1)
    process = start(method, workers.increment, {"t": tensor})
    process.join(WAIT)
    assert process.exitcode == 0 and values(tensor) == {2}


@pytest.mark.parametrize("method", METHODS)
def test_the_sender_may_drop_its_tensors_and_end_before_any_is_received(method, start):
    queue = multiprocessing.get_context(method).Queue()
    sender = start(method, workers.send_and_drop, queue, 20)
    sender.join(WAIT)
    assert sender.exitcode == 0
    for value in range(20):
        assert [values(tensor) for tensor in queue.get(timeout=WAIT)] == [{value}] * 2


def test_the_descriptor_store_runs_with_only_the_standard_library():
    """The test above can be over before a store that cannot start has died."""
    with Path("/proc/self/stat").open("rb") as parent:
        command = [sys.executable, "-I", "-S", fd_store.__file__, repr((parent.fileno(), {}, {}))]
        subprocess.run(command, pass_fds=[parent.fileno()], check=True, timeout=WAIT)


def test_a_pool_whose_workers_end_after_each_task():
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        results = pool.map_async(filled, range(8), chunksize=1).get(WAIT)
    assert [values(tensor) for tensor in results] == [{value} for value in range(8)]


@pytest.mark.parametrize(
    "first_use", ["interop.transfer.share([1])", "interop.empty(1, 'int8', allocator='shared')"]
)
def test_multiprocessing_is_left_alone_until_memory_is_shared(first_use):
    run_script(f"""
        import os, pickle, threading, warnings
        from multiprocessing import connection, util
        from multiprocessing.reduction import ForkingPickler

        def state():
            hooks = len(util._afterfork_registry), len(util._finalizer_registry)
            return ForkingPickler.dump, dict(ForkingPickler._extra_reducers), hooks

        before = state()
        import interop
        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        if os.fork() == 0:
            os._exit(state() != before)
        assert os.wait()[1] == 0
        assert pickle.loads(ForkingPickler.dumps(interop.asarray(3))).tolist() == 3
        assert state() == before
        {first_use}
        assert ForkingPickler.dump is not before[0]
    """)


@pytest.mark.parametrize("module", ["pickling", "shared_memory"])
def test_a_fork_while_another_thread_loads_its_first_tensor(module):
    """A pool that replaces a worker does this."""
    run_script(f"""
        import os, pickle, signal, sys, threading, interop
        importing, forking = threading.Event(), threading.Event()

        def pause_midway(event, arguments):
            if event == "import" and "interop.transfer.{module}" in sys.modules:
                importing.set()
                forking.wait()

        sys.addaudithook(pause_midway)
        os.register_at_fork(before=forking.set)
        threading.Thread(target=__import__, args=["interop.transfer.{module}"]).start()
        importing.wait()
        if os.fork() == 0:
            signal.alarm({WAIT})
            tensor = interop.transfer.share(interop.asarray(3))
            os._exit(pickle.loads(pickle.dumps(tensor)).tolist() != 3)
        assert os.wait()[1] == 0
    """)


def test_a_received_tensor_can_be_sent_on_after_the_process_that_allocated_it_has_gone():
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1) as pool:
        tensor = pool.apply_async(filled, [3]).get(WAIT)
    with context.Pool(1) as pool:
        pool.apply_async(workers.increment, [{"t": tensor}]).get(WAIT)
    assert values(tensor) == {4}


@pytest.mark.parametrize("descriptors", ["spare", "none"])
def test_a_forked_child_keeps_what_its_parent_drops_and_allocates_apart(descriptors):
    run_script(f"""
        import os, resource, interop
        from tests.transfer.workers import filled, values
        large, small = filled(1), filled(2, 8)
        filled(3)  # For the cache.
        (to_child, from_parent), (to_parent, from_child) = os.pipe(), os.pipe()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        if {descriptors == "none"}:
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        pid = os.fork()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        if pid == 0:
            mine = [filled(4), filled(4, 8)]
            os.write(from_child, b".")
            os.read(to_child, 1)
            os._exit([values(t) for t in (large, small, *mine)] != [{{1}}, {{2}}, {{4}}, {{4}}])
        os.close(from_child)
        os.read(to_parent, 1)
        del large, small
        others = [filled(5, size) for size in (300_000, 300_000, 8)]
        del others
        interop.memory.trim()
        os.write(from_parent, b".")
        assert os.waitpid(pid, 0)[1] == 0
    """)


def test_dtype_casts_on_the_way_into_shared_memory():
    values = np.linspace(0, 1, 12, dtype="f4").reshape(3, 4)
    tree = {"w": values, "tied": values, "turned": values.T, "steps": np.array([2**40]), "n": 3}
    tree |= {"shared": share(values), "ready": share(values.astype("f2"))}
    published = share(tree, dtype="float16")
    assert published.pop("n") == 3 and all(map(is_shared, published.values()))
    for name, tensor in published.items():
        expected = np.asarray(tree[name]).astype("i8" if name == "steps" else "f2")
        assert tensor.dtype == expected.dtype and tensor.tolist() == expected.tolist()
    assert published["tied"].data_ptr == published["w"].data_ptr
    assert published["ready"].data_ptr == tree["ready"].data_ptr
    assert share(tree, dtype={"int64": "float32"})["steps"].tolist() == [2.0**40]
    assert share(np.arange(2), dtype="bfloat16").dtype == "bfloat16"
    with pytest.raises(interop.errors.DTypeError, match="casts only float"):
        share({"steps": np.arange(2)}, dtype="bfloat16")
