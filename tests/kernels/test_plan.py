"""Plans read as `kind [size:dst_stride/src_stride, ...]`, with strides in bytes."""

import numpy as np
import pytest

from interop.backends.cpu.native import describe_plan


def floats(*shape):
    return np.empty(shape, np.float32)


PLANS = {
    "dense axes merge": (floats(2, 3, 4), floats(2, 3, 4), "linear [24:4/4]"),
    "unit axes go": (floats(1, 5, 1), floats(3, 5, 1)[1:2], "linear [5:4/4]"),
    "a scalar": (floats(), floats(), "linear [1:4/4]"),
    "no elements": (floats(3, 0), floats(3, 0), "nothing"),
    "the same order": (floats(3, 4).T, floats(3, 4).T, "linear [12:4/4]"),
    "both run back": (floats(6)[::-1], floats(6)[::-1], "linear [6:4/4]"),
    "a cast": (np.empty((2, 3), np.uint8), floats(2, 3), "linear [6:1/4]"),
    "a crop": (floats(2, 3, 4), floats(2, 3, 8)[..., :4], "rows [6:16/32, 4:4/4]"),
    "a repeated row": (floats(3, 4), floats(4), "rows [3:16/0, 4:4/4]"),
    "a transpose": (floats(4, 3), floats(3, 4).T, "transpose [4:12/4, 3:4/16]"),
    "pixels merge": (
        floats(2, 3, 5, 7),
        floats(2, 5, 7, 3).transpose(0, 3, 1, 2),
        "transpose [2:420/420, 3:140/4, 35:4/12]",
    ),
    "a step": (floats(4), floats(8)[::2], "general [4:4/8]"),
    "the destination runs forward": (floats(4)[::-1], floats(4), "general [4:4/-4]"),
    "a repeated column": (floats(3, 4), floats(3, 1), "general [3:16/4, 4:4/0]"),
}


@pytest.mark.parametrize("name", PLANS)
def test_plan(name):
    dst, src, expected = PLANS[name]
    assert describe_plan(dst, src) == expected


def test_a_copy_onto_itself_does_nothing_unless_it_casts():
    array = floats(4, 6)[:, ::2]
    assert describe_plan(array, array) == "nothing"
    assert describe_plan(array.view(np.int32), array) == "general [12:8/8]"
