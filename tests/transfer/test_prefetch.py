"""prefetch on the CPU: order, bounds, errors and cleaning up."""

import collections
import contextlib
import itertools
import threading
import time
import weakref

import jax
import numpy as np
import pytest
import torch

import interop
from interop.errors import ArgumentError, ArgumentTypeError, DTypeError
from interop.transfer import prefetch
from tests.support import no_collections, run_script
from tests.transfer.workers import WAIT, eventually

Sample = collections.namedtuple("Sample", ["image", "name"])


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "interop-prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    eventually(lambda: not workers())


class Counting:
    """An endless source that notes its progress and its end."""

    def __init__(self):
        self.pulled, self.ended = 0, False

    def __iter__(self):
        try:
            for self.pulled in itertools.count(1):
                yield np.full(3, self.pulled)
        finally:
            self.ended = True


class Noting(interop.memory.Allocator):
    def __init__(self):
        super().__init__("noting")
        self.requests = []

    def acquire(self, nbytes, device, stream, label):
        self.requests.append((nbytes, label))
        memory = np.empty(nbytes + 64, np.uint8)
        return interop.Buffer.wrap(-(-memory.ctypes.data // 64) * 64, nbytes, owner=memory)


def test_trees_come_in_order_with_their_types_and_ties():
    def make(i):
        image = np.full((2, 3), i, np.uint8).T
        return {"sample": Sample(image, f"n{i}"), "again": [image[...], None], "i": i}

    results = list(prefetch(map(make, range(20)), "torch", dtype={"uint8": "float32"}))
    assert [result["i"] for result in results] == list(range(20))
    for i, result in enumerate(results):
        image, name = result["sample"].image, result["sample"].name
        assert torch.equal(image, torch.full((3, 2), i, dtype=torch.float32))
        assert name == f"n{i}"
        assert result["again"][0] is image


@pytest.mark.parametrize(
    ("to", "dtype"), [("numpy", "bool"), ("torch", "int32"), ("jax", "int32"), ("jax", "int4")]
)
def test_a_source_may_reuse_its_buffer_and_its_container(to, dtype):
    buffer = interop.zeros(64, dtype).numpy()
    finished = threading.Event()

    def source():
        item = {"values": buffer}
        for i in range(6):
            buffer[:], item["i"] = np.arange(64) > i, i
            yield item
        buffer[:] = 0
        finished.set()

    items = prefetch(source(), to, depth=7)
    first = [next(items), next(items)]
    assert finished.wait(WAIT)
    found = [(item["i"], np.asarray(item["values"]).astype(int).sum()) for item in [*first, *items]]
    assert found == [(i, 63 - i) for i in range(6)]


@pytest.mark.parametrize("depth", [1, 3])
def test_it_runs_exactly_depth_items_ahead(depth):
    source = Counting()
    with prefetch(source, "numpy", depth=depth) as items:
        time.sleep(0.02)
        assert source.pulled == 0
        assert next(items)[0] == 1
        time.sleep(0.02)
        assert source.pulled == 1
        assert next(items)[0] == 2
        for taken in range(2, 5):
            eventually(lambda taken=taken: source.pulled >= taken + depth)
            time.sleep(0.02)
            assert source.pulled == taken + depth
            assert next(items)[0] == taken + 1


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3)])
def test_the_source_s_error_comes_in_its_place_and_ends_the_iteration(error):
    def source():
        yield np.ones(1)
        raise error

    items = prefetch(source(), "numpy")
    assert next(items).tolist() == [1]
    with pytest.raises(type(error)) as caught:
        next(items)
    assert caught.value is error
    assert list(items) == list(items) == []


def test_an_item_that_cannot_be_converted_is_named():
    source = [[np.ones(1)], {"a": np.ones(1, "c8")}, [np.ones(1)]]
    items = prefetch(source, "torch", dtype={"complex64": "int8"})
    next(items)
    with pytest.raises(DTypeError, match=r"at \['a'\]"):
        next(items)
    assert list(items) == []


def test_saturation_is_passed_on():
    (item,) = prefetch([np.array([1e9])], "numpy", dtype="float16", saturate=True)
    assert item.tolist() == [65504]


def test_jax_s_x64_mode_is_the_consumer_s():
    with jax.enable_x64():
        (item,) = prefetch([np.array([1 << 40])], "jax")
        assert item.tolist() == [1 << 40]
    with pytest.raises(DTypeError, match="x64"):
        next(prefetch([np.array([1 << 40])], "jax"))


def test_closing_waits_for_the_thread_and_leaves_the_source_usable():
    counting = Counting()
    source = iter(counting)
    with prefetch(source, "numpy") as items:
        next(items)
    assert not workers()
    assert list(items) == []
    assert next(source)[0] == counting.pulled <= 4


def test_dropping_it_ends_the_thread_and_the_source_and_frees_the_items():
    class Label: ...

    source, labels = Counting(), weakref.WeakSet()

    def labelled(values):
        labels.add(label := Label())
        return values, label

    with no_collections():
        for _ in prefetch(map(labelled, source), "torch"):
            break
        del _
        eventually(lambda: source.ended and not labels)


def test_an_abandoned_source_ends_in_the_context_that_it_ran_in():
    ended = []

    def source():
        with interop.memory.use(Noting()), contextlib.suppress(GeneratorExit):
            while True:
                yield np.ones(1)
        ended.append(True)

    with prefetch(source(), "numpy") as items:
        next(items)
    assert ended


def test_closing_wakes_a_waiting_consumer():
    release = threading.Event()
    entered = threading.Event()
    items = prefetch(iter(lambda: (entered.set(), release.wait()), None), "numpy")
    consumer = threading.Thread(target=lambda: (next(items, None), release.set()))
    consumer.start()
    assert entered.wait(WAIT)
    items.close()
    consumer.join()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"depth": 0}, ArgumentError, "at least 1"),
        ({"depth": 1.5}, ArgumentTypeError, "integer"),
        ({"iterable": 3}, ArgumentTypeError, "not iterable"),
        ({"to": "matlab"}, ArgumentError, "matlab"),
        ({"dtype": "int7"}, DTypeError, "int7"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(options, kind, message):
    source = Counting()
    with pytest.raises(kind, match=message):
        prefetch(**{"iterable": source, "to": "numpy"} | options)
    assert source.pulled == 0


def test_exit_and_fork_with_prefetchers_running():
    script = """
        import itertools, os, threading, warnings, numpy as np, interop
        from interop.transfer import prefetch
        warnings.simplefilter("ignore", DeprecationWarning)
        busy = prefetch(itertools.repeat(np.ones((1024, 1024)).T), "numpy", depth=10)
        stuck = prefetch(itertools.chain(np.eye(2), iter(threading.Event().wait, None)), "numpy")
        next(stuck), next(stuck)
        next(busy), next(busy)
        if os.fork() == 0:
            try:
                next(busy)
            except interop.InteropError as error:
                print(error, flush=True)
            busy.close()
            raise SystemExit
        assert os.wait()[1] == 0
        next(busy)
    """
    assert "fork" in run_script(script, no_stderr=True)


def test_the_allocator_is_the_one_given_or_the_caller_s_default():
    with interop.memory.use(default := Noting()):
        list(prefetch([np.ones(1)], "numpy"))
        list(prefetch([np.ones(2)], "numpy", allocator=(given := Noting())))
    assert (default.requests, given.requests) == ([(8, "prefetch")], [(16, "prefetch")])
