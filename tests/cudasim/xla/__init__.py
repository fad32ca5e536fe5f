"""JAX's CUDA plug-in on the simulated device. Its copies run, and its own kernels do nothing."""

import functools
import importlib.abc
import importlib.util
import os
import sys
from pathlib import Path

from tests.cudasim import libraries

_PLUGIN = "jax_plugins.xla_cuda13"
# A host that waits for stalled work gets it after this long.
_LONGEST_STALL_MILLISECONDS = 3000


@functools.cache
def _replacements():
    return libraries.load(Path(__file__).parent, libraries.driver()._name)


def _redirect_plugin(folder):
    """The plug-in calls CUDA through stubs of its own, which find the driver double by its name."""
    from jax._src import hardware_utils

    hardware_utils.has_visible_nvidia_gpu = lambda: True
    plugin = folder / "xla_cuda_plugin.so"
    libraries.redirect(plugin, "GetPjrtApi", libraries.runtime(), "cuda")
    libraries.redirect(plugin, "GetPjrtApi", _replacements(), "xla_", remove_prefix=True)


class _PluginWatcher(importlib.abc.MetaPathFinder):
    """The plug-in is large, so a process loads it only if JAX asks for it."""

    def find_spec(self, name, path, target=None):
        if name == _PLUGIN:
            sys.meta_path.remove(self)
            if spec := importlib.util.find_spec(name):
                _redirect_plugin(Path(spec.origin).parent)


def install():
    if _PLUGIN in sys.modules:
        raise RuntimeError("JAX has loaded its CUDA plug-in already; install the simulator first")
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Command buffers build graphs node by node, and autotuning runs kernels.
    flags = "--xla_gpu_enable_command_buffer= --xla_gpu_autotune_level=0"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
    sys.meta_path.insert(0, _PluginWatcher())


def stall():
    """Until `resume`, JAX's work runs only when one of our streams or events needs it."""
    _replacements().cudasim_stall_xla(_LONGEST_STALL_MILLISECONDS)


def resume():
    _replacements().cudasim_stall_xla(0)
