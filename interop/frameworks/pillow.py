"""Pillow's images, as a source."""

from typing import Any

import numpy as np
from PIL.Image import Image

from interop.core.native import Tensor
from interop.frameworks.numpy.native import read_array
from interop.routing.native import Framework, mark_copied


class Pillow(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        pixels = np.asarray(obj)
        if pixels.dtype == bool:  # Pillow's true is 255, which other frameworks would add up.
            pixels = pixels.view(np.uint8) != 0
        return mark_copied(read_array(pixels))


ADAPTER = Pillow("pillow", (Image,))
