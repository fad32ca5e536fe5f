"""JAX on a GPU, for the real adapter: the real thing on hardware, and a stand-in on the simulator.

The stand-in has the worst habits of the XLA releases that we support. It names one stream in
`__dlpack__` and computes on another. It calls a producer's deleter as soon as an array is dropped,
whatever is queued. And it writes to a donated array, whoever owns the memory, unless an export of
that array is alive.
"""

import functools
import weakref

import cupy
import jax
import numpy as np
from cupy.cuda import runtime

from interop.frameworks import jax as adapter
from interop.frameworks import jax_memory
from tests.cuda.standins import Unordered
from tests.cuda.support import fill, new_stream, queue_read, stall


class RealJax:
    def __init__(self):
        self.stall()  # The first one compiles.

    def stall(self):
        """Delays the work that is queued next."""
        _spin(jax.numpy.ones(1 << 22))

    def queue_read(self, array):
        self.stall()
        result = array + 0
        return lambda: set(np.asarray(result).ravel().tolist())

    def donate(self, array):
        """Adds 1, in place if it can."""
        return _increment(array)


@jax.jit
def _spin(x):
    return jax.lax.fori_loop(0, 20_000, lambda i, total: total + x * (i % 2), x)


@functools.partial(jax.jit, donate_argnums=0)
def _increment(x):
    return x + 1


class Gpu:
    __module__ = "jaxlib"
    platform = "gpu"

    def __init__(self, ordinal):
        self.local_hardware_id = ordinal
        with cupy.cuda.Device(ordinal):
            self.compute, self.for_imports = new_stream(), new_stream()
        self.pool = cupy.cuda.MemoryPool()

    def allocate(self, shape, dtype):
        with (
            cupy.cuda.Device(self.local_hardware_id),
            self.compute,
            cupy.cuda.using_allocator(self.pool.malloc),
        ):
            return Memory(cupy.empty(shape, dtype), is_own=True)


class Memory:
    def __init__(self, view, is_own):
        self.view, self.is_own, self.exports = view, is_own, weakref.WeakSet()


class Export:
    def __init__(self, array):
        self.array, self.memory = array, array.memory
        self.memory.exports.add(self)


def view_of(view, owner):
    """The same elements, kept alive only by `owner`."""
    memory = cupy.cuda.UnownedMemory(view.data.ptr, view.nbytes, owner, view.device.id)
    return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(memory, 0), view.strides)


class Array(jax.Array):
    shape = property(lambda self: self.memory.view.shape)
    dtype = property(lambda self: self.memory.view.dtype)
    nbytes = property(lambda self: self.memory.view.nbytes)
    sharding = property(lambda self: self)
    device_set = property(lambda self: {self.device})
    committed = device = memory_kind = None
    weak_type = False

    def __init__(self, memory, device, committed):
        self.memory, self.device, self.committed = memory, device, committed

    def devices(self):
        return self.device_set

    def is_deleted(self):
        return self.memory.view is None

    def unsafe_buffer_pointer(self):
        return self.memory.view.data.ptr

    def block_until_ready(self):
        self.device.compute.synchronize()
        return self

    def copy(self):
        result = Array(self.device.allocate(self.shape, self.dtype), self.device, self.committed)
        to, origin = result.unsafe_buffer_pointer(), self.unsafe_buffer_pointer()
        runtime.memcpyAsync(to, origin, self.nbytes, runtime.memcpyDefault, self.device.compute.ptr)
        return result

    def __dlpack_device__(self):
        return 2, self.device.local_hardware_id

    def __dlpack__(self, *, stream, max_version=None):
        with cupy.cuda.Device(self.device.local_hardware_id):
            ready = self.device.compute.record()
            runtime.streamWaitEvent(stream, ready.ptr)
            return view_of(self.memory.view, Export(self)).__dlpack__(stream=-1)


class SimulatedJax:
    def __init__(self, patch):
        self.gpus = [Gpu(ordinal) for ordinal in range(runtime.getDeviceCount())]
        local_devices, placed = jax.local_devices, adapter._placed
        patch.setattr(
            jax,
            "local_devices",
            lambda backend=None: local_devices(backend=backend) if backend == "cpu" else self.gpus,
        )
        patch.setattr(
            adapter,
            "_placed",
            lambda array, *where: (
                Array(array.memory, *where) if type(array) is Array else placed(array, *where)
            ),
        )
        patch.setattr(adapter, "_device", adapter._device.__wrapped__)
        patch.setattr(jax.dlpack, "from_dlpack", self.from_dlpack)
        patch.setattr(jax_memory, "_new_array", self.zeros)

    def from_dlpack(self, producer):
        device = producer.__dlpack_device__()
        gpu = self.gpus[device[1]]
        capsule = producer.__dlpack__(stream=gpu.for_imports.ptr)
        with cupy.cuda.Device(device[1]):
            gpu.compute.wait_event(gpu.for_imports.record())
            view = cupy.from_dlpack(Unordered(capsule, device))
        return Array(Memory(view, is_own=False), gpu, True)

    def zeros(self, shape, dtype, gpu):
        memory = gpu.allocate(shape, dtype)
        fill(memory.view, 0, gpu.compute)
        return Array(memory, gpu, False)

    def stall(self):
        stall(self.gpus[0].compute)

    def queue_read(self, array):
        return queue_read(
            array.unsafe_buffer_pointer(), array.device.compute, array.nbytes, slow=True
        )

    def donate(self, array):
        """Turns bytes of 1 into 2."""
        memory = array.memory
        if memory.exports:
            raise RuntimeError("Donation requested for buffer with external reference")
        fill(memory.view, 2, array.device.compute)
        view = memory.view if memory.is_own else view_of(memory.view, None)
        memory.view = None
        return Array(Memory(view, is_own=True), array.device, array.committed)
