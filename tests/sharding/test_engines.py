"""Sharded tensors on the real engines. The checks are in the modules that are named here."""

import functools

import pytest

from tests.sharding.ranks import checks_in, run_checks

RUNS = [("on_jax_devices", 1), ("on_gloo", 2), ("on_gloo", 4), ("on_both", 2), ("on_fake_ranks", 1)]
RUNS += [("on_saved_shards", 4)]
failures_of = functools.cache(run_checks)


@pytest.mark.parametrize(
    ("module", "ranks", "check"), [(*run, check) for run in RUNS for check in checks_in(run[0])]
)
def test_on_every_rank(module, ranks, check):
    if failures := failures_of(module, ranks)[check]:
        pytest.fail(failures, pytrace=False)
