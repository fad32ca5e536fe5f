"""TFLite's affine quantization: real = scale * (stored - zero_point)."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api import asarray
from interop.core.dtype import as_dtype
from interop.core.tensor import Tensor
from interop.errors import ArgumentTypeError, DTypeError, LayoutError


@dataclass(frozen=True, slots=True)
class Quantization:
    """One scale and zero point, or one of each for every index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def __post_init__(self) -> None:
        if not (
            _holds_only(self.scales, Real)
            and _holds_only(self.zero_points, Integral)
            and isinstance(self.axis, int | Integral)
        ):
            raise ArgumentTypeError(
                f"expected a tuple of scales, a tuple of integers and an axis, not {self}"
            )

    def quantize(self, values: object, dtype: object) -> Tensor:
        """Any tensor's real values as stored integers. Halves round away from zero, as in TFLite,
        values out of range saturate, and NaN becomes the zero point."""
        if "int" not in as_dtype(dtype).name:
            raise DTypeError(f"quantized values are integers, not {dtype}")
        real = _on_host(values, "float32")
        scales, zero_points = self._along_axis(real.shape)
        with np.errstate(all="ignore"):
            steps = np.nan_to_num((real / scales).astype(np.float64))
            stored = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return asarray(np.asarray(stored)).astype(dtype)

    def dequantize(self, stored: object) -> Tensor:
        """Any tensor's stored integers as float32."""
        integers = _on_host(stored, "float64")
        scales, zero_points = self._along_axis(integers.shape)
        return asarray(np.asarray((integers - zero_points) * scales, np.float32))

    def _along_axis(self, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
        count = len(self.scales)
        fits = count == 1 or (0 <= self.axis < len(shape) and shape[self.axis] == count)
        if not fits or len(self.zero_points) not in (1, count):
            raise LayoutError(
                f"{count} scales and {len(self.zero_points)} zero points do not fit axis "
                f"{self.axis} of shape {shape}"
            )
        spread = [-1 if axis == self.axis else 1 for axis in range(len(shape))]
        return np.array(self.scales, np.float32).reshape(spread), np.reshape(
            self.zero_points, spread
        )


def _holds_only(numbers: Any, kind: type) -> bool:
    is_row = isinstance(numbers, tuple | list) or getattr(numbers, "ndim", None) == 1
    return is_row and all(isinstance(number, kind) for number in numbers)


def _on_host(values: object, dtype: str) -> NDArray[Any]:
    return asarray(values, device="cpu").astype(dtype).numpy()
