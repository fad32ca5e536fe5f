"""Skips the tests of what a probe gives, when `INTEROP_DISABLE_PROBES` turns that probe off."""

import re

import pytest

from interop import probes

# For each probe, patterns for the ids of the tests whose whole subject is what it gives. A test
# that only passes through a probe expects its fallback's result too, and is not listed.
NEEDED_BY = {
    # They write through a view of a torch tensor, or watch how long a view holds its memory.
    "torch_storage": [
        r"test_storage.*(writes_are_shared|shared_memory_stays_shared|a_batch_holds)",
        r"test_storage.*(last_of_its_users\[view|torch_has_left|slices_of_one_storage)",
        r"written_only_under_no_grad\[(a Tensor|an array)",
        r"every_write_bumps_the_version.*(a Tensor|an array|back in torch)",
        r"a_write_stops_autograd.*<lambda>1",
        "a_write_through_an_earlier_view",
        "float8_keeps_torchs_view",
        "donating_a_shared_array",
    ],
    "torch_tracers": ["a_tracer_cannot_see.*a mode"],
    "torch_pytrees": ["a_registered_pytree.*register_pytree_node1"],
    "jax_device_put": ["keeps_a_weak_type"],
    # It writes to an OrtValue.
    "onnxruntime_source_array": ["outputs_of_onnx_runtime"],
}


def pytest_runtest_setup(item):
    for name in probes.disabled():
        if any(re.search(pattern, item.nodeid) for pattern in NEEDED_BY.get(name, ())):
            pytest.skip(f"the probe {name} is turned off")
