"""Shards on two GPUs, through a small framework whose local tensors are CuPy's."""

import dataclasses

import cupy
import numpy as np
import pytest

import interop
from interop.frameworks.cupy import ADAPTER as CUPY
from interop.routing.framework import Framework, declare_framework, reread
from interop.routing.shards import Placement, Sharded, is_sharded
from tests.cuda.support import STREAM_WAITS, fails_without, new_stream, slow_fill

VALUES = np.arange(48, dtype=np.int32).reshape(6, 8)


@dataclasses.dataclass
class Halves(Placement):
    axis: int | None
    addressable_devices_indices_map = None  # What marks a placement.

    def local_boxes(self, shape):
        def box(gpu):
            return tuple(
                range(size)[gpu * size // 2 :][: size // 2] if axis == self.axis else range(size)
                for axis, size in enumerate(shape)
            )

        return [(box(gpu), f"cuda:{gpu}") for gpu in range(2)]

    def assemble(self, shape, parts):
        return Spread(shape, self, parts)


@dataclasses.dataclass
class Spread:
    shape: tuple
    placement: Halves
    parts: list


class Spreading(Framework):
    def read(self, obj, stream):
        if isinstance(obj, Spread):
            raise is_sharded(Sharded(obj.shape, obj.placement, obj.parts, "gather it"))
        return reread(obj, stream)

    def wrap(self, tensor):
        return CUPY.wrap(tensor)

    def current_stream(self, device):
        return CUPY.current_stream(device)

    def placement(self, device):
        return device


SPREADING = Spreading("spreading", [Spread], dtypes=["int32", "int16", "uint8"], devices=["cuda"])
declare_framework("spreading", ["tests"], lambda: SPREADING)
pytestmark = pytest.mark.two_gpus


def assert_holds(spread, values):
    boxes = spread.placement.local_boxes(values.shape)
    for gpu, ((box, _), part) in enumerate(zip(boxes, spread.parts, strict=True)):
        assert part.device.id == gpu
        assert interop.convert(part, "numpy").tolist() == values[np.ix_(*box)].tolist()


@pytest.mark.parametrize("before", [0, 1, None])
@pytest.mark.parametrize("after", [0, 1, None])
def test_placing_resharding_gathering_and_filling(before, after):
    placed = interop.convert(VALUES, "spreading", device=Halves(before))
    assert_holds(placed, VALUES)
    moved = interop.convert(placed, "spreading", device=Halves(after), dtype="int16")
    assert_holds(moved, VALUES)
    assert interop.convert(moved, "numpy").tolist() == VALUES.tolist()
    gathered = interop.convert(moved, "cupy", device="cuda:1")
    assert gathered.device.id == 1 and interop.asarray(gathered).tolist() == VALUES.tolist()
    interop.copy(moved, -VALUES)
    interop.copy(placed, moved)
    assert_holds(placed, -VALUES)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_checkpoint_is_loaded_onto_both_gpus_and_saved_from_them(axis, tmp_path):
    interop.checkpoint.save(tmp_path, {"w": VALUES})
    loaded = interop.checkpoint.load(tmp_path, "spreading", device=Halves(axis), dtype="int16")
    assert_holds(loaded["w"], VALUES)
    interop.checkpoint.save(tmp_path, loaded)
    assert interop.checkpoint.load(tmp_path)["w"].tolist() == VALUES.tolist()
    assert_holds(interop.stack(list(VALUES), to="spreading", device=Halves(axis)), VALUES)


@fails_without(STREAM_WAITS)
def test_a_gather_follows_the_work_on_every_gpu():
    placed = interop.convert(np.zeros(512, np.uint8), "spreading", device=Halves(0))
    for part in placed.parts:
        interop.asarray(part).synchronize()
    with cupy.cuda.Device(1), new_stream() as stream:
        slow_fill(placed.parts[1], 7, stream)
        gathered = interop.convert(placed, "cupy", device="cuda:0")
    assert interop.asarray(gathered).tolist() == [0] * 256 + [7] * 256
