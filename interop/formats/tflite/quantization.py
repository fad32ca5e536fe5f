"""TFLite's affine quantization: real = scale * (stored - zero_point)."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api import asarray
from interop.api.native import values_of
from interop.core.native import Tensor, as_dtype
from interop.errors import ArgumentTypeError, DTypeError, LayoutError


@dataclass(frozen=True, slots=True)
class Quantization:
    """TFLite's affine quantization: `real = scale * (stored - zero_point)`.

    Parameters
    ----------
    scales : tuple of float
        One, or one for each index along `axis`.
    zero_points : tuple of int
        As many as the scales.
    axis : int

    Raises
    ------
    ArgumentTypeError
        If they are not numbers of those kinds.

    Examples
    --------
    >>> by_row = interop.formats.tflite.Quantization((1.0, 0.5), (0, 0), axis=0)
    >>> by_row.dequantize(np.array([[2], [2]], "int8")).tolist()
    [[2.0], [1.0]]
    """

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
        """Turn real values into stored integers.

        Halves round away from zero, as in TFLite. Values out of range saturate, and NaN becomes the
        zero point.

        Parameters
        ----------
        values : tensor
            Of any framework.
        dtype : dtype
            The integer type.

        Returns
        -------
        Tensor

        Raises
        ------
        LayoutError
            If the scales do not match the size of `axis`.

        Examples
        --------
        >>> quantization = interop.formats.tflite.Quantization((0.5,), (10,))
        >>> quantization.quantize(np.array([1.0, 500.0]), "int8").tolist()
        [12, 127]
        """
        if "int" not in as_dtype(dtype).name:
            raise DTypeError(f"quantized values are integers, not {dtype}")
        real = _on_host(values, "float32")
        scales, zero_points = self._along_axis(real.shape)
        with np.errstate(all="ignore"):
            steps = np.nan_to_num((real / scales).astype(np.float64))
            stored = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return asarray(np.asarray(stored)).astype(dtype)

    def dequantize(self, stored: object) -> Tensor:
        """Turn stored integers into real values.

        Parameters
        ----------
        stored : tensor
            Of any framework.

        Returns
        -------
        Tensor
            Of float32.

        Raises
        ------
        LayoutError
            If the scales do not match the size of `axis`.

        Examples
        --------
        >>> quantization = interop.formats.tflite.Quantization((0.5,), (10,))
        >>> quantization.dequantize(np.array([12], "int8")).tolist()
        [1.0]
        """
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
    return values_of(values, "cpu").astype(dtype).numpy()
