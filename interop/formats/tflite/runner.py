"""Any framework's tensors into and out of a LiteRT interpreter."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import ml_dtypes
import numpy as np

from interop.api import asarray, copy, empty
from interop.api.native import source_view
from interop.copying.native import check_cast, check_repack
from interop.core.native import Buffer, DType, Tensor, elements_of
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    CopyRequiredError,
    DTypeError,
    ExchangeError,
    LayoutError,
    StatusError,
    a_type,
)
from interop.formats import raw
from interop.formats.tflite.memory import check_dims, check_string_size, unpacked_copy
from interop.formats.tflite.slots import Slot, read_slots
from interop.routing.native import mark_readonly


class _Export:
    """Keeps an output's memory. While `guard` is held, LiteRT refuses to run or to move it."""

    def __init__(self, interpreter: Any, index: int) -> None:
        self._interpreter, self._index = interpreter, index
        self.hold()

    def hold(self) -> None:
        self.guard = self._interpreter.tensor(self._index)()


class OutputView:
    """An output for the length of a `with` block. `shared` says whether a copy was avoided."""

    def __init__(self, tensor: Tensor, shared: bool) -> None:
        self._tensor: Tensor | None = tensor
        self.shared = shared

    @property
    def tensor(self) -> Tensor:
        if self._tensor is None:
            raise ExchangeError(
                "this view's with block has ended; Runner.output gives a lasting copy"
            )
        return self._tensor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tensor = None


class Runner:
    """Drives a LiteRT interpreter with any framework's tensors, for one thread at a time.

    A key for an input or output is its position, its name in the model's signature, or its tensor's
    name.

    Parameters
    ----------
    interpreter : ai_edge_litert.interpreter.Interpreter
        Leave `allocate_tensors`, its inputs and its runs to the Runner.

    Attributes
    ----------
    inputs, outputs : tuple
        Each item has `name`, `dtype`, `shape` and `quantization`. None in a shape is a size that
        may change.

    Raises
    ------
    StatusError
        If the interpreter fails, here or in any method.

    Examples
    --------
    >>> from ai_edge_litert.interpreter import Interpreter
    >>> runner = interop.formats.tflite.Runner(Interpreter("identity.tflite"))
    >>> [(each.name, each.dtype, each.shape) for each in runner.inputs]
    [('x', DType('float32'), (2,))]
    """

    def __init__(self, interpreter: Any) -> None:
        kind = type(interpreter)
        if not hasattr(kind, "get_input_details") or not hasattr(kind, "tensor"):
            raise ArgumentTypeError(
                "expected an ai_edge_litert Interpreter (pip install 'tensor-interop[litert]'), "
                f"not {a_type(interpreter)}"
            )
        self._interpreter = interpreter
        self.inputs = read_slots(interpreter, "input")
        self.outputs = read_slots(interpreter, "output")
        self._filled: set[int] = set()
        self._has_run = False
        self._exports: weakref.WeakSet[_Export] = weakref.WeakSet()
        self._is_allocated = False
        had_memory = any(self._peek(slot) is not None for slot in self.outputs)
        self._allocate()
        # An output whose size depends on values may move in any run, even if no size is marked as
        # open. The only sign of one is that it has no memory until the first run.
        self._is_static = (
            not had_memory
            and all(self._peek(slot) is not None for slot in self.outputs)
            and _declares_no_moves(interpreter)
        )

    def set_inputs(
        self,
        values: Mapping[Any, object] | Sequence[object],
        *,
        quantize: bool = False,
        stream: object = None,
    ) -> None:
        """Copy tensors of any framework, layout, dtype and device into inputs, each in one pass.

        Parameters
        ----------
        values : list or mapping
            All the inputs, or some by key. Sizes that the model leaves open follow the values, and
            changing one empties the inputs that are not given.
        quantize : bool
            Whether the values for quantized inputs are real numbers.
        stream : stream, optional
            The CUDA stream on which to read them.

        Raises
        ------
        ValueError
            For an unknown key, or a value that does not fit its input. Nothing has been written.

        Examples
        --------
        >>> from ai_edge_litert.interpreter import Interpreter
        >>> runner = interop.formats.tflite.Runner(Interpreter("identity.tflite"))
        >>> runner.set_inputs({"x": torch.ones(2, dtype=torch.bfloat16)})
        """
        pairs = [
            (slot, _source(slot, value, quantize, stream)) for slot, value in self._paired(values)
        ]
        shapes = self._shapes("input")
        resized = [(slot, value) for slot, value in pairs if value.shape != shapes[slot.index]]
        for slot, value in resized:
            self._call("resize_tensor_input", slot.index, value.shape)
            self._filled.clear()
            self._is_allocated = self._has_run = False
        if not self._is_allocated:
            self._allocate()
        for slot, value in pairs:
            self._fill(slot, value, stream)
            self._filled.add(slot.index)

    def invoke(self) -> None:
        """Run the model. Shared views of outputs do not prevent it, and show the new values.

        Raises
        ------
        ArgumentError
            If an input has no values.

        Examples
        --------
        >>> from ai_edge_litert.interpreter import Interpreter
        >>> runner = interop.formats.tflite.Runner(Interpreter("identity.tflite"))
        >>> runner.set_inputs([np.ones(2)])
        >>> runner.invoke()
        """
        if missing := [slot.name for slot in self.inputs if slot.index not in self._filled]:
            raise ArgumentError(f"the inputs {missing} have no values; call set_inputs")
        self._has_run = False
        exports = list(self._exports)
        for export in exports:
            export.guard = None
        try:
            self._call("invoke")
        finally:
            for export in exports:
                export.hold()
        self._has_run = True

    def output(self, key: int | str = 0, *, dequantize: bool = False) -> Tensor:
        """Copy an output.

        Parameters
        ----------
        key : int or str
        dequantize : bool
            Whether a quantized output becomes float32.

        Returns
        -------
        Tensor

        Raises
        ------
        ArgumentError
            If the key is unknown, or the model has not run.

        Examples
        --------
        >>> from ai_edge_litert.interpreter import Interpreter
        >>> runner = interop.formats.tflite.Runner(Interpreter("identity.tflite"))
        >>> runner.set_inputs([np.ones(2)])
        >>> runner.invoke()
        >>> runner.output().tolist()
        [1.0, 1.0]
        """
        slot = self._readable(key)
        if self._has_view(slot):
            tensor = unpacked_copy(self._memory(slot))
        elif 0 in (shape := self._shapes("output")[slot.index]):
            tensor = empty(shape, slot.dtype, label="formats")
        else:
            values = self._call("get_tensor", slot.index)
            tensor = asarray(np.asarray(values, object if slot.dtype == "string" else None))
            tensor = _retyped(tensor, slot)
        return slot.quantization.dequantize(tensor) if dequantize and slot.quantization else tensor

    def view_output(self, key: int | str = 0, *, copy: bool | None = None) -> OutputView:
        """Read an output in a `with` block.

        Parameters
        ----------
        key : int or str
        copy : bool, optional
            False gives the interpreter's own memory, which the next run overwrites. By default it
            is a copy, which later runs do not change.

        Returns
        -------
        context manager
            During the block its `tensor` is the read-only output, and `shared` says whether a copy
            was avoided.

        Raises
        ------
        CopyRequiredError
            With `copy=False`, for strings, scalars and the outputs of a model whose sizes may
            change.

        Examples
        --------
        >>> from ai_edge_litert.interpreter import Interpreter
        >>> runner = interop.formats.tflite.Runner(Interpreter("identity.tflite"))
        >>> runner.set_inputs([np.ones(2)])
        >>> runner.invoke()
        >>> with runner.view_output() as view:
        ...     print(view.tensor.tolist(), view.shared)
        [1.0, 1.0] False
        """
        slot = self._readable(key)
        if copy not in (None, True, False):
            raise ArgumentTypeError(f"copy must be None, True or False, not {copy!r}")
        if copy is None or copy:
            return OutputView(mark_readonly(self.output(key)), shared=False)
        if not self._is_static or not self._has_view(slot):
            why = "gives no view of" if self._is_static else "may move"
            raise CopyRequiredError(f"copy=False, but LiteRT {why} the output {slot.name!r}")
        export = _Export(self._interpreter, slot.index)
        self._exports.add(export)
        shape = export.guard.shape
        nbytes = raw.dense_size(slot.dtype, shape, packed=True)
        buffer = Buffer.wrap(export.guard.ctypes.data, nbytes, owner=export, readonly=True)
        tensor = Tensor.from_buffer(buffer, "uint8", (nbytes,)).bitcast(slot.dtype, shape)
        return OutputView(tensor, shared=True)

    def _allocate(self) -> None:
        self._call("allocate_tensors")
        self._is_allocated = True

    def _peek(self, slot: Slot) -> Any:
        """LiteRT's array or scalar, or None if there is no memory. A string's could crash it."""
        if slot.dtype.is_object:
            return None
        try:
            return self._interpreter.tensor(slot.index)()
        except ValueError:
            return None

    def _has_view(self, slot: Slot) -> bool:
        """LiteRT gives no view of a scalar, and an empty tensor has nothing to view."""
        view = self._peek(slot)
        return view is not None and bool(view.ndim and view.size)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._interpreter, method)(*arguments)
        except (RuntimeError, ValueError) as error:
            raise StatusError(f"the interpreter's {method} failed: {error}") from None

    def _shapes(self, side: str) -> dict[int, raw.Shape]:
        details = getattr(self._interpreter, f"get_{side}_details")()
        return {int(entry["index"]): tuple(entry["shape"].tolist()) for entry in details}

    def _paired(self, values: object) -> list[tuple[Slot, object]]:
        if isinstance(values, Mapping):
            pairs = [(_find(self.inputs, key), value) for key, value in values.items()]
            if len({slot.index for slot, _ in pairs}) != len(pairs):
                raise ArgumentError(f"two of the keys {list(values)} name the same input")
            return pairs
        if not isinstance(values, list | tuple):
            raise ArgumentTypeError(f"expected a list or a dict, not {a_type(values)}")
        if len(values) != len(self.inputs):
            raise ArgumentError(f"the model has {len(self.inputs)} inputs, not {len(values)}")
        return list(zip(self.inputs, values, strict=True))

    def _readable(self, key: object) -> Slot:
        slot = _find(self.outputs, key)
        _check_reachable(slot)
        if not self._has_run:  # LiteRT would crash on strings, and give stale bytes for numbers.
            raise ArgumentError(f"the output {slot.name!r} has no values yet; call Runner.invoke")
        return slot

    def _memory(self, slot: Slot) -> Tensor:
        if (view := self._peek(slot)) is None:
            raise StatusError(f"the interpreter has allocated no memory for {slot.name!r}")
        nbytes = raw.dense_size(slot.dtype, view.shape, packed=True)
        stored = view.reshape(-1).view(np.uint8)[:nbytes]
        return asarray(stored).bitcast(slot.dtype, view.shape)

    def _fill(self, slot: Slot, value: Tensor, stream: object) -> None:
        if slot.dtype.name == "string":
            self._call("set_tensor", slot.index, _string_array(value))
        elif value.ndim == 0:
            scalar = empty((), slot.dtype, label="formats")
            copy(scalar, value, stream=stream)
            self._call("set_tensor", slot.index, _as_litert_takes(scalar))
        elif value.size:
            copy(self._memory(slot), value, stream=stream)


def _find(slots: tuple[Slot, ...], key: object) -> Slot:
    found = [
        slot
        for position, slot in enumerate(slots)
        if isinstance(key, int | np.integer | str)
        and key in (position, slot.name, slot.tensor_name)
    ]
    if not found:
        raise ArgumentError(
            f"the model has no tensor {key!r}; pass one of {[s.name for s in slots]}, or a "
            "position in that list"
        )
    if len({slot.index for slot in found}) > 1:
        positions = [slots.index(slot) for slot in found]
        raise ArgumentError(f"{key!r} names the tensors at {positions}; pass a position")
    return found[0]


def _check_reachable(slot: Slot) -> None:
    if slot.dtype.name in ("resource", "variant"):
        raise DTypeError(f"LiteRT gives no access to {slot.name!r}, which is a {slot.dtype}")


def _declares_no_moves(interpreter: Any) -> bool:
    tensors = interpreter.get_tensor_details()
    has_open_size = any((details["shape_signature"] < 0).any() for details in tensors)
    return not has_open_size and interpreter.num_subgraphs() == 1


def _source(slot: Slot, obj: object, quantize: bool, stream: object) -> Tensor:
    """Loads a value, and refuses all that filling the slot with it would."""
    _check_reachable(slot)
    value = source_view(obj, stream)
    check_dims(value.shape)
    if len(slot.shape) != value.ndim or any(
        size not in (None, given) for size, given in zip(slot.shape, value.shape, strict=True)
    ):
        raise LayoutError(f"the input {slot.name!r} has shape {slot.shape}, not {value.shape}")
    if slot.quantization and quantize:
        return slot.quantization.quantize(value, slot.dtype)
    if slot.quantization and value.dtype != slot.dtype:
        raise DTypeError(
            f"the input {slot.name!r} is quantized; pass its stored {slot.dtype} values, "
            f"or real ones with quantize=True, not {value.dtype}"
        )
    check_cast(value.dtype, slot.dtype)
    check_repack(value, slot.dtype, False)
    _check_values(slot, value, stream)
    if slot.dtype.name == "string":
        check_string_size(value.size)
        check_string_size(value.size, sum(map(len, elements_of(value))))
    if slot.dtype.name == "int2" and value.ndim == 0:
        raise DTypeError(f"LiteRT has no way to set {slot.name!r}, which is an int2 scalar")
    return value


def _check_values(slot: Slot, value: Tensor, stream: object) -> None:
    """Refuses numbers that the cast to an integer input would wrap, clamp or cut short."""
    is_float = "float" in value.dtype.name
    if not (value.size and _is_integer(slot.dtype) and (is_float or _is_integer(value.dtype))):
        return
    limits_of: Any = ml_dtypes.iinfo
    held = limits_of(slot.dtype.name)
    if is_float:
        wide = "float32" if value.dtype.bits < 32 else None
    else:
        given = limits_of(value.dtype.name)
        if held.min <= given.min and given.max <= held.max:
            return
        wide = "int8" if value.dtype.bits < 8 else None
    numbers = asarray(value, dtype=wide, device="cpu", stream=stream).numpy()
    unfit = [
        n for n in (numbers.min().item(), numbers.max().item()) if not held.min <= n <= held.max
    ]
    if is_float and not unfit:
        unfit = numbers[numbers != np.trunc(numbers)][:1].tolist()
    if unfit:
        raise DTypeError(f"the input {slot.name!r} is {slot.dtype}, which cannot hold {unfit[0]}")


def _is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


def _string_array(value: Tensor) -> Any:
    if value.ndim:
        return value.numpy()
    # Of a 0-d array LiteRT stores the raw bytes, which for an object would be its address.
    string = value.tolist()
    return np.ndarray((), f"S{len(string)}", string)


def _as_litert_takes(scalar: Tensor) -> Any:
    if scalar.dtype.bits < 8:
        return scalar.astype("uint8" if scalar.dtype.name == "uint4" else "int8").numpy()
    return (scalar.view("int8") if scalar.dtype.name.startswith("float8") else scalar).numpy()


def _retyped(tensor: Tensor, slot: Slot) -> Tensor:
    """`get_tensor` gives sub-byte values, and float8's bits, as bytes."""
    if tensor.dtype is slot.dtype:
        return tensor
    return tensor.astype(slot.dtype) if slot.dtype.bits < 8 else tensor.view(slot.dtype)
