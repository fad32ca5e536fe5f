"""Wrapping a loop in prefetch keeps its results: over epochs, early exits and interrupts."""

import contextlib
import contextvars
import itertools
import queue
import random
import signal
import sys
import threading
import time

import jax
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from interop.transfer import prefetch
from tests.support import run_script
from tests.transfer.test_prefetch import no_thread_is_left  # noqa: F401 (a fixture)
from tests.transfer.workers import WAIT, eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")

GENERATORS = {
    "random": (random.seed, random.random),
    "numpy": (np.random.seed, np.random.random),
    "torch": (torch.manual_seed, lambda: torch.rand(()).item()),
}


def numbered(count):
    return [np.array(i) for i in range(count)]


def numbers(items):
    return [int(item) for item in items]


def wrapped(source):
    return prefetch(source, "torch")


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize(
    "drawing",
    [range(12), range(0, 12, 4), range(1, 12), range(1, 12, 4)],
    ids=["augmenting", "reshuffling", "from the second", "the second and few others"],
)
def test_a_source_and_a_loop_that_share_a_generator_get_the_same_draws(name, drawing):
    seed, draw = GENERATORS[name]

    class Source:
        def __iter__(self):
            return (np.array(draw() if i in drawing else i) for i in range(12))

    def train(wrap):
        loader, seen = wrap(Source()), []
        seed(0)
        for stop in (5, None, 1):
            seen += [(float(item), draw()) for item in itertools.islice(loader, stop)]
        return seen, draw()

    assert train(wrapped) == train(lambda source: source)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_loop_that_starts_to_draw_later_stops_the_reading_ahead(name):
    seed, draw = GENERATORS[name]

    def train(wrap):
        seed(0)
        seen = []
        for step, item in enumerate(wrap(np.array(i % 8 or draw()) for i in range(20))):
            time.sleep(0.01)  # The thread gets as far ahead as it may.
            seen.append((float(item), step > 1 and draw()))
        return seen

    assert train(wrapped) == train(lambda source: source)


def test_a_source_that_alone_reshuffles_is_still_read_ahead():
    pulled = []
    source = (pulled.append(i) or np.array(i % 4 or random.random()) for i in range(20))
    with wrapped(source) as items:
        assert len([next(items) for _ in range(10)]) == 10
        eventually(lambda: len(pulled) == 12)


def test_a_seeded_shuffle_keeps_its_order_and_is_still_read_ahead():
    def orders(wrap):
        torch.manual_seed(0)
        loader = wrap(DataLoader(range(8), shuffle=True))
        return [[(int(item), torch.rand(()).item()) for item in loader] for _ in range(10)]

    assert orders(wrapped) == orders(lambda source: source)
    pulled = []
    with wrapped(pulled.append(x) or x for x in DataLoader(range(8), shuffle=True)) as items:
        next(items), next(items)
        eventually(lambda: len(pulled) == 4)


@pytest.mark.parametrize(
    "mode",
    [
        contextlib.nullcontext,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.float16),
        lambda: torch.device("meta"),
        jax.enable_x64,
        lambda: jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], ("data",))),
        lambda: np.errstate(divide="raise"),
    ],
)
def test_the_source_runs_in_the_loop_s_modes(mode):
    weight = torch.ones(2, 2, requires_grad=True)

    class Source:
        def __iter__(self):
            for _ in range(3):
                product = weight @ weight
                seen = product.dtype, product.requires_grad, product.is_inference()
                others = torch.empty(()).device, jax.dtypes.canonicalize_dtype(float), np.geterr()
                yield [repr((seen, others, jax.sharding.get_mesh()))]

    loader = wrapped(Source())
    with mode():
        assert list(loader) == list(Source())
    assert list(loader) == list(Source())


def test_the_source_sees_the_variables_of_the_call_and_of_the_loop():
    early, late = contextvars.ContextVar("early"), contextvars.ContextVar("late")
    token = early.set(1)
    items = wrapped([early.get(), late.get()] for _ in range(1))
    early.reset(token)
    late.set(2)
    assert list(items) == [[1, 2]]


def test_each_for_starts_again_and_the_length_is_the_source_s():
    items = wrapped(numbered(5))
    assert len(items) == 5
    assert numbers(items) == numbers(items) == [0, 1, 2, 3, 4]
    assert next(items, None) is None
    assert numbers(itertools.islice(items, 2)) == [0, 1]
    assert int(next(items)) == 2
    assert [(int(a), int(b)) for a, b in zip(items, items, strict=True)][-1] == (4, 4)
    outer = wrapped(items)
    assert numbers(outer) == numbers(outer) == [0, 1, 2, 3, 4]
    items.close()
    assert list(items) == []


def test_the_first_for_goes_on_from_next():
    items = wrapped(numbered(3))
    assert int(next(items)) == 0
    assert [numbers(items), numbers(items)] == [[1, 2], [0, 1, 2]]


def test_an_iterator_goes_on_after_a_break_and_has_no_length():
    items = wrapped(item for item in numbered(9))
    assert items
    with pytest.raises(TypeError, match="no length"):
        len(items)
    assert [numbers(itertools.islice(items, 4)) for _ in range(4)] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8],
        [],
    ]


def test_an_iterator_that_resets_itself_starts_again():
    class Resetting:
        def __iter__(self):
            self.left = iter(numbered(2))
            return self

        def __next__(self):
            return next(self.left)

    items = wrapped(Resetting())
    assert numbers(items) == numbers(items) == [0, 1]


class Slow:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(0.005)
        return index


def test_a_break_leaves_persistent_workers_ready_for_the_next_epoch():
    loader = DataLoader(
        Slow(), num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    kept = wrapped(loader)
    ways = [lambda: kept, lambda: wrapped(loader), lambda: wrapped(x for x in loader)]
    for first, second in itertools.product(ways, [*ways, lambda: loader]):
        for _ in first():
            time.sleep(0.001)
            break
        assert numbers(second()) == [0, 1, 2, 3, 4, 5]


def test_a_source_may_wait_for_the_loop_and_a_break_does_not_wait_for_ever():
    requests = queue.SimpleQueue()
    requests.put(0)
    for item in wrapped(map(np.array, iter(requests.get, None))):
        if item == 3:
            break
        requests.put(int(item) + 1)
    requests.put(None)


def test_interrupts_at_any_moment_lose_no_item():
    armed, interrupts, seen = False, 0, []

    def interrupt(*_):
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    def source():
        for i in range(1500):
            if i % 100 == 0:
                time.sleep(0.005)
            yield [np.array(i)]

    rng, loop = random.Random(0), iter(prefetch(source(), "numpy"))
    before = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.getitimer(signal.ITIMER_REAL)
    try:
        while True:
            # On a slow machine, one step could outlast every short wait, and never end.
            longest = 2e-2 if interrupts % 50 == 49 else 2e-4
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, longest))
                for item in loop:
                    seen += item
                armed = False
                break
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, before)
    assert numbers(seen) == list(range(1500)) and interrupts > 10


def test_an_interrupt_as_the_thread_starts_leaves_no_thread():
    """Each pass is interrupted one line later than the one before."""

    def interrupt(frame, event, argument):
        nonlocal lines
        if frame.f_code.co_filename != threading.__file__:
            return None
        if (lines := lines - 1) == 0:
            raise KeyboardInterrupt
        return interrupt

    # Raising from a trace function in an `except` block can leave that exception current, as the
    # context of every later one. A generator has a state of its own, which ends with it.
    def first_item(items):
        before = sys.gettrace()
        sys.settrace(interrupt)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                yield next(items)
        finally:
            sys.settrace(before)

    for count in range(1, 150):
        lines, items = count, prefetch(iter(numbered(2)), "numpy")
        assert numbers([*first_item(items), *items]) == [0, 1]
    assert sys.exception() is None


def test_threads_may_share_one_prefetcher():
    items, seen = wrapped(iter(numbered(300))), []
    threads = [threading.Thread(target=seen.extend, args=[items]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(WAIT)
    assert sorted(numbers(seen)) == list(range(300))


def test_exit_while_the_source_is_inside_torch():
    script = """
        import torch
        from interop.transfer import prefetch

        def source():
            yield from torch.eye(2)
            while True:
                torch.ones(300, 300) @ torch.ones(300, 300)

        items = prefetch(source(), "torch")
        next(items), next(items)
    """
    run_script(script, no_stderr=True)


def test_exit_is_quiet_with_prefetchers_that_outlive_the_modules():
    script = """
        import numpy as np
        from interop.transfer import prefetch

        def source():
            while True:
                yield np.ones(4, "float32")

        feed, loop = prefetch(source(), "jax"), iter(prefetch(source(), "jax"))
        next(feed), next(loop)
    """
    run_script(script, no_stderr=True)
