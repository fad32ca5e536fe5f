"""Arrays of any layout in device memory, each with a twin on the host."""

import contextlib
import math
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np

import interop
from interop.backends.cuda.kernels import loader
from tests import cudasim
from tests.backends.cuda import support


class Operand:
    """A layout over random bytes. Strides count bytes, and `lead` bytes come before the first."""

    def __init__(self, dtype, shape, strides=None, *, lead=0, seed=0):
        self.dtype, self.shape = np.dtype(dtype), tuple(shape)
        if strides is None:
            strides = [self.dtype.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
        self.strides = tuple(strides)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        self.offset = lead - sum(reach for reach in reaches if reach < 0)
        # Nothing follows the last element, so the sanitizers see the slightest overrun.
        nbytes = lead + sum(map(abs, reaches)) + self.dtype.itemsize
        self.memory = np.random.default_rng(seed).integers(0, 256, nbytes, np.uint8)
        self.array = np.ndarray(self.shape, self.dtype, self.memory, self.offset, self.strides)

    @classmethod
    def like(cls, view, **options):
        return cls(view.dtype, view.shape, view.strides, **options)

    def upload(self):
        """Something that `interop` takes as a CUDA tensor, over a copy of the host's bytes."""
        self.device_memory = cupy.asarray(self.memory)
        pointer, size = self.device_memory.data.ptr, self.dtype.itemsize
        if self.dtype.isnative and not any(stride % size for stride in self.strides):
            buffer = interop.Buffer.wrap(pointer, self.memory.size, device="cuda:0")
            strides = [stride // size for stride in self.strides]
            return interop.Tensor.from_buffer(
                buffer, self.dtype, self.shape, strides=strides, offset=self.offset
            )
        interface = self.array.__array_interface__ | {"data": (pointer + self.offset, False)}
        return SimpleNamespace(__cuda_array_interface__=interface)


class Arena:
    """Random bytes in device, pinned or pageable memory, and a twin for NumPy to change."""

    def __init__(self, nbytes, place, *, seed=0):
        self.twin = np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8).copy()
        if place == "cuda":
            self.memory = cupy.asarray(self.twin)
            cupy.cuda.get_current_stream().synchronize()
        else:
            self.memory = (cupyx.empty_pinned if place == "pinned" else np.empty)(nbytes, np.uint8)
            self.memory[:] = self.twin

    def view(self, of_twin):
        """The view of the memory that matches one of the twin."""
        offset = of_twin.ctypes.data - self.twin.ctypes.data
        if isinstance(self.memory, np.ndarray):
            return np.ndarray(of_twin.shape, of_twin.dtype, self.memory, offset, of_twin.strides)
        interface = of_twin.__array_interface__ | {"data": (self.memory.data.ptr + offset, False)}
        return SimpleNamespace(__cuda_array_interface__=interface)

    def read(self):
        return cupy.asnumpy(self.memory)


@contextlib.contextmanager
def calls(**expected):
    """On the simulator, checks how many `launches` and `transfers` are queued."""
    names = {"launches": "cuLaunchKernel", "transfers": "cuMemcpyAsync"}

    def count():
        return {key: cudasim.count(names[key]) for key in expected if support.simulated}

    before = count()
    yield
    for key, after in count().items():
        assert (key, after - before[key]) == (key, expected[key])


@contextlib.contextmanager
def launched_kernels():
    """On the simulator, the list gets the C++ expression of each kernel that is launched."""

    def count():
        loaded = loader._functions.items() if support.simulated else ()
        return {key: cudasim.count(f"launch of {handle}") for key, handle in loaded}

    before, kernels = count(), []
    yield kernels
    for key, after in count().items():
        kernels += [key[0]] * (after - before.get(key, 0))


def copy_on_device(dst, src, **options):
    """All of the destination's bytes, gaps included, after a copy between the two on the device."""
    interop.copy(dst.upload(), src.upload(), stream=0, **options)
    return dst.device_memory.get()


def random_strides(rng, shape, itemsize, *, tidy):
    """Axes in any order. Untidy ones also have steps, padding, flips and odd byte strides."""
    strides, step = [0] * len(shape), itemsize
    for axis in rng.permutation(len(shape)):
        if not tidy:
            step = step * (1 + (rng.random() < 0.15)) + (rng.random() < 0.05)
        strides[axis] = -step if not tidy and rng.random() < 0.15 else step
        step *= shape[axis]
        if not tidy and rng.random() < 0.2:
            step += itemsize * int(rng.choice([1, 4, 16]))
    return strides
