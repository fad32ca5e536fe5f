"""Probes of private names. `make test-fallbacks` runs the other tests here with all of them off."""

import os
from importlib.util import find_spec

import jax
import pytest
import torch

from interop import probes
from interop.api.info import facts, report
from interop.errors import ArgumentError
from tests.support import run_script

# The environments of `make test-versions` have no CuPy.
PROBES = {
    name: probe
    for name, probe in probes.PROBES.items()
    if probe.library != "cupy" or find_spec("cupy")
}


@pytest.mark.parametrize("name", PROBES)
def test_each_probe_finds_its_names_in_the_pinned_libraries(name):
    probe = probes.PROBES[name]
    if name in probes.disabled():
        assert (probe(), probe.state) == (None, "turned off")
    elif name == "torch_raw_stream" and not torch.backends.cuda.is_built():
        assert probe() is None and "_cuda_getCurrentRawStream" in probe.state
    elif name == "jax_mesh_settings" and not hasattr(jax.sharding, "get_abstract_mesh"):
        assert probe() is None  # This JAX has no current mesh to leave.
    else:
        assert probe.state == "on" and probe() is not None


def test_info_shows_every_probe():
    shown, text = facts()["probes"], report()
    for name, probe in PROBES.items():
        assert shown[name]["until"] == probe.until and f"{name:<26}{probe.state}" in text
        assert (probe.fallback in text) == (probe() is None)


def test_a_name_that_is_no_probe_is_refused(monkeypatch):
    monkeypatch.setenv("INTEROP_DISABLE_PROBES", "torch_storage, jax_device_put")
    assert probes.disabled() == {"torch_storage", "jax_device_put"}
    monkeypatch.setenv("INTEROP_DISABLE_PROBES", "torch_storage,troch")
    with pytest.raises(ArgumentError, match=r"'troch'.* torch_tracers"):
        probes.disabled()


def test_torch_and_jax_work_on_once_their_private_names_are_gone():
    script = """
        import jax, numpy as np, torch, interop
        from jax._src.interpreters import pxla
        from interop import probes

        put = pxla.batched_device_put
        del pxla.batched_device_put, torch._C._are_functorch_transforms_active
        torch.UntypedStorage._cdata = 0.5
        for probe in (probes.jax_device_put, probes.torch_transforms, probes.torch_storage):
            assert probe.state.startswith("not found")
        pxla.batched_device_put = put  # JAX itself needs it.
        del torch.UntypedStorage._cdata

        source, other = torch.ones(2), torch.zeros(2)
        assert "could free" in interop.explain(source, "numpy").reason
        assert interop.asarray(source).data_ptr != source.data_ptr()
        assert interop.convert(source, "torch") is source
        interop.copy_many([source, other], [5, source])
        assert other.tolist() == [5, 5] and other._version == 1

        zeros = interop.zeros(16, "float32")
        shared = interop.convert(zeros, "jax", copy=False)
        assert shared.unsafe_buffer_pointer() == zeros.data_ptr and not shared.committed
    """
    run_script(script, environment=os.environ | {"INTEROP_DISABLE_PROBES": ""})
