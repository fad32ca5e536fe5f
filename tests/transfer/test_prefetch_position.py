"""A run that resumes from a prefetcher's position gets the items that it had not taken."""

import time

import grain
import numpy as np
import pytest
import torch
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

from interop import checkpoint, errors
from interop.transfer import prefetch

ROWS = np.arange(24, dtype="int32")
BY_DICT, BY_STATE = ("state_dict", "load_state_dict"), ("get_state", "set_state")


def of_torchdata(workers=0):
    generator = torch.Generator().manual_seed(0)
    return StatefulDataLoader(ROWS, 2, shuffle=True, generator=generator, num_workers=workers)


def of_grain():
    rows = grain.MapDataset.source(ROWS).shuffle(0).batch(2)
    return rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


SOURCES = {
    "torchdata": (of_torchdata, BY_DICT),
    "torchdata's workers": (lambda: of_torchdata(1), BY_DICT),
    "torchdata's nodes": (
        lambda: nodes.Loader(nodes.IterableWrapper(ROWS.reshape(-1, 2))),
        BY_DICT,
    ),
    "grain": (of_grain, BY_STATE),
    "grain's iterator": (lambda: iter(of_grain()), BY_STATE),
    "a prefetcher": (lambda: prefetch(of_torchdata(), "torch"), BY_DICT),
    "a prefetcher of grain": (lambda: prefetch(of_grain(), "torch"), BY_STATE),
}


def rows_of(batches):
    return [batch.tolist() for batch in batches]


def await_reading_ahead(batches, count):
    deadline = time.monotonic() + 30
    while len(batches._latest._worker.ready) < count:
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("taken", [0, 4, 11])
@pytest.mark.parametrize("kind", SOURCES)
def test_a_resumed_run_skips_and_repeats_nothing(kind, taken, tmp_path):
    make, (get, put) = SOURCES[kind]
    with prefetch(make(), "numpy", depth=3) as batches:
        before = rows_of(next(batches) for _ in range(taken))
        await_reading_ahead(batches, min(taken, 2))
        checkpoint.save(tmp_path, {"data": getattr(batches, get)()})
        rest = rows_of(batches)
    assert before + rest == rows_of(make())
    with prefetch(make(), "numpy") as resumed:
        getattr(resumed, put)(checkpoint.load(tmp_path, "torch")["data"])
        assert rows_of(resumed) == rest


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_ended", [False, True])
def test_at_the_end_of_an_epoch_it_says_what_a_plain_loop_would(has_ended):
    def next_two_epochs(loader):
        loop = iter(loader)
        list(loop) if has_ended else [next(loop) for _ in range(12)]
        time.sleep(0.05)
        (resumed := of_torchdata()).load_state_dict(loader.state_dict())
        return rows_of(resumed), rows_of(resumed)

    assert next_two_epochs(prefetch(of_torchdata(), "torch")) == next_two_epochs(of_torchdata())


def test_going_back_drops_what_was_read_ahead_and_ends_the_old_loop_with_an_error():
    with prefetch(iter(of_grain()), "numpy") as batches:
        next(loop := iter(batches))
        state, rows = batches.get_state(), rows_of(next(loop) for _ in range(3))
        await_reading_ahead(batches, 2)
        batches.set_state(state)
        with pytest.raises(errors.ExchangeError, match="start a new loop"):
            next(loop)
        assert rows_of(batches)[:3] == rows


class Counting:
    """It gives out the state that it goes on to change."""

    def __init__(self):
        self.state = {"next": 0}

    def __iter__(self):
        while True:
            self.state["next"] += 1
            yield np.array(self.state["next"])

    def state_dict(self):
        if self.state["next"] == 5:
            raise KeyError("not now")
        return self.state


def test_the_position_is_a_copy_and_an_error_in_it_waits_to_be_asked_for():
    with prefetch(Counting(), "numpy") as batches:
        assert [next(batches) for _ in range(4)] == [1, 2, 3, 4]
        await_reading_ahead(batches, 2)
        assert batches.state_dict() == {"next": 4} and next(batches) == 5
        with pytest.raises(KeyError, match="not now"):
            batches.state_dict()


@pytest.mark.parametrize("make", [list, iter])
def test_a_source_with_no_position(make):
    batches = prefetch(make([ROWS]), "numpy")
    assert not hasattr(batches, "state_dict")
    for call in (batches.get_state, lambda: batches.set_state({})):
        with pytest.raises(errors.ArgumentTypeError, match=r"has no .*et_state"):
            call()
    assert len(list(batches)) == 1
