"""Skips the tests of what a probe gives, when `INTEROP_DISABLE_PROBES` turns that probe off."""

import re

import pytest

from interop import probes

# For each probe, patterns for the ids of the tests that its fallback cannot pass.
NEEDED_BY = {
    # They expect a view of a torch tensor to share its memory.
    "torch_storage": [
        r"test_storage.*(a_view_keeps|writes_are_shared|shared_memory|a_batch_holds)",
        r"test_storage.*(last_of_its_users\[view|torch_has_left|slices_of_one_storage)",
        r"test_storage.*(holds_its_own_view.*(pyarrow|jax)|keep_no_chain.*own array)",
        r"written_only_under_no_grad\[(a Tensor|an array)",
        r"every_write_bumps_the_version.*<lambda>[2-6]",
        r"a_write_stops_autograd.*<lambda>1",
        "a_write_through_an_earlier_view",
        "a_parameter_is_shared",
        "numpys_dlpack_lacks_are_shared",
        "float8_keeps_torchs_view",
        "donating_a_shared_array",
    ],
    "torch_tracers": ["a_tracer_cannot_see.*a mode"],
    "torch_zero_tensors": ["unusual_tensors_are_read"],
    "torch_pytrees": ["a_registered_pytree.*register_pytree_node1"],
    # They expect a weak type, or an uncommitted array over another's memory.
    "jax_device_put": ["keeps_a_weak_type", "meshes_and_kinds", "what_the_gpu_relies_on"],
    "jax_mesh_settings": ["meshes_and_kinds"],
    # They write to an OrtValue, or through a view of one.
    "onnxruntime_source_array": [
        "outputs_of_onnx_runtime",
        r"does_not_hold_the_one_before\[onnxruntime",
        "cannot_change_an_immutable_source.*onnxruntime",
    ],
}


def pytest_runtest_setup(item):
    for name in probes.disabled():
        if any(re.search(pattern, item.nodeid) for pattern in NEEDED_BY.get(name, ())):
            pytest.skip(f"the probe {name} is turned off")
