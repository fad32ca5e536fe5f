"""What a LiteRT interpreter's inputs and outputs really are."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from interop.core.native import DType
from interop.errors import DTypeError
from interop.formats.tflite.quantization import Quantization
from interop.formats.type_numbers import TfLiteType

_EXPECTED_TYPE = re.compile(r"(?:expected type|int8 for) ([A-Z0-9_]+) ")


@dataclass(frozen=True, slots=True)
class Slot:
    """An input or an output. None in `shape` is a size that may change.

    `name` is the signature's name for it, where the model has one signature, else `tensor_name`.
    """

    name: str
    tensor_name: str
    index: int
    dtype: DType
    shape: tuple[int | None, ...]
    quantization: Quantization | None


def read_slots(interpreter: Any, side: str) -> tuple[Slot, ...]:
    """The slots of the "input" or "output" side."""
    getter = f"get_{side}_details"
    names = defaultdict(list)  # A signature may give one tensor several names.
    if len(interpreter.get_signature_list()) == 1:
        named = getattr(interpreter.get_signature_runner(), getter)()
        for name, details in named.items():
            names[details["index"], details["name"]].append(name)
    return tuple(
        Slot(
            name=(names[details["index"], details["name"]] or [details["name"]]).pop(0),
            tensor_name=details["name"],
            index=int(details["index"]),
            dtype=_true_dtype(interpreter, details),
            shape=tuple(None if size < 0 else int(size) for size in details["shape_signature"]),
            quantization=_quantization(details["quantization_parameters"]),
        )
        for details in getattr(interpreter, getter)()
    )


def _quantization(parameters: dict[str, Any]) -> Quantization | None:
    if not len(parameters["scales"]):
        return None
    return Quantization(
        tuple(parameters["scales"].tolist()),
        tuple(parameters["zero_points"].tolist()),
        int(parameters["quantized_dimension"]),
    )


def _true_dtype(interpreter: Any, details: dict[str, Any]) -> DType:
    reported = details["dtype"]
    if reported is np.bytes_:
        return TfLiteType.STRING.dtype
    if reported not in (np.int8, np.uint8, np.object_):
        return TfLiteType.of(reported).dtype
    # LiteRT reports int4, int2 and float8 as int8, and views packed ones past their end. Only its
    # refusal of a value of the wrong type, which changes nothing, names the real type.
    try:
        interpreter.set_tensor(details["index"], np.zeros(0, np.complex64))
    except ValueError as refusal:
        match = _EXPECTED_TYPE.search(str(refusal))
        if match and match[1] in TfLiteType.__members__:
            return TfLiteType[match[1]].dtype
    raise DTypeError(f"this interpreter does not say which type {details['name']!r} has")
