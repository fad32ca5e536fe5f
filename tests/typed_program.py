"""A caller's program, which test_types.py gives to mypy. Any type checker can read it."""

from typing import Any, assert_type

import jax
import numpy as np
import torch
from numpy.typing import NDArray

import interop
from interop import Route, Tensor, convert
from interop.transfer import prefetch


def from_numpy(array: NDArray[np.float32], tensor: Tensor) -> None:
    assert_type(convert(tensor, "numpy", dtype="float16", order="C"), NDArray[Any])
    assert_type(convert(array, to="interop", copy=True), Tensor)
    assert_type(convert(tensor, like=array), NDArray[Any])
    assert_type(convert(interop.scaled(array, 2), like=tensor), Tensor)
    assert_type(interop.explain(array, "torch"), Route)
    assert_type(interop.zeros(2, "int8", device="cpu"), Tensor)
    assert_type(interop.empty(2, "int8", like=array), NDArray[Any])
    assert_type(interop.take(array, [0], axis=0), NDArray[Any])
    assert_type(interop.stack([tensor, tensor], pad=0), Tensor)
    assert_type(interop.concat([tensor, tensor], to="numpy"), NDArray[Any])


def with_torch(array: NDArray[np.float32], weight: torch.nn.Parameter) -> None:
    assert_type(convert(array, "torch"), torch.Tensor)
    assert_type(convert(array, like=weight), torch.Tensor)
    assert_type(convert(weight, "numpy"), NDArray[Any])
    assert_type(interop.zeros(2, "int8", like=weight), torch.Tensor)
    assert_type(interop.take(weight, [0]), torch.Tensor)
    assert_type(interop.take(array, [0], to="torch"), torch.Tensor)
    assert_type(interop.stack([weight, weight]), torch.Tensor)
    for item in prefetch([array], "torch", depth=1):
        assert_type(item, torch.Tensor)


def with_jax(array: NDArray[np.float32], other: jax.Array) -> None:
    assert_type(convert(array, "jax"), jax.Array)
    assert_type(convert(array, like=other), jax.Array)
    assert_type(convert(other, "numpy"), NDArray[Any])
    assert_type(interop.concat([other, other]), jax.Array)


def trees(array: NDArray[np.float32], anything: object, name: str) -> None:
    assert_type(convert({"x": array}, "torch"), Any)
    assert_type(convert([array], "numpy"), Any)
    assert_type(convert((array, array), like=array), Any)
    assert_type(convert(anything, "numpy"), Any)
    assert_type(convert(array, name), Any)
    assert_type(interop.explain([array], "numpy"), Any)
    assert_type(interop.take({"x": array}, [0], to="numpy"), Any)
    assert_type(interop.stack([{"x": array}], to="numpy"), Any)
    assert_type(interop.stack([[array]]), Any)
    assert_type(next(prefetch([{"x": array}], "numpy")), Any)


def unknown_types(array: NDArray[np.float32], unknown: Any, loader: list[Any]) -> None:
    assert_type(convert(unknown, "numpy"), Any)
    assert_type(convert(array, like=unknown), Any)
    assert_type(interop.explain(unknown, "numpy"), Any)
    assert_type(interop.zeros(2, "int8", like=unknown), Any)
    assert_type(interop.take(unknown, [0]), Any)
    assert_type(interop.stack(loader, to="numpy"), Any)
    assert_type(next(prefetch(loader, "numpy")), Any)
