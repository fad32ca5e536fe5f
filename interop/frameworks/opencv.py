"""OpenCV's UMat, as a source. It speaks no protocol. OpenCV's other arrays are NumPy's."""

from typing import Any

import cv2
import numpy as np

from interop.core.native import Tensor
from interop.frameworks.numpy.native import read_array
from interop.routing.native import Framework, mark_copied


class OpenCV(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        values = obj.get()  # None if it is empty.
        return mark_copied(read_array(np.empty((0, 0), np.uint8) if values is None else values))


ADAPTER = OpenCV("opencv", (cv2.UMat,))
