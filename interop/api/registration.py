"""Frameworks and containers that users add."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal

from interop.core.native import Tensor
from interop.errors import ArgumentError, ArgumentTypeError
from interop.routing.cloning import SCALARS, Children
from interop.routing.containers import Container, add_container
from interop.routing.native import Framework, declare_container, declare_framework, reread


class _Registered(Framework):
    make: Callable[[Tensor], Any]
    expose: Callable[[Any], object] | None

    def read(self, obj: Any, stream: object) -> Tensor:
        if self.expose is None:
            return super().read(obj, stream)
        return reread(self.expose(obj), stream)

    def wrap(self, tensor: Tensor) -> Any:
        return self.make(tensor)


def register_framework(
    name: str,
    types: type | Iterable[type],
    *,
    wrap: Callable[[Tensor], Any],
    unwrap: Callable[[Any], object] | None = None,
    dtypes: Iterable[object],
    strides: Literal["any", "non-negative", "dense", "row-major"] = "row-major",
    alignment: int = 1,
    devices: Iterable[str] = ("cpu",),
    readonly: Literal["honoured", "ignored", "forgotten"] = "ignored",
    immutable: bool = False,
) -> None:
    """Make `name` a target of `convert`, and instances of `types` a source.

    Parameters
    ----------
    name : str
    types : type or iterable of type
        The framework's tensor classes.
    wrap : callable
        `wrap(tensor)` makes the framework's tensor over a `Tensor`, which already meets the
        arguments below.
    unwrap : callable, optional
        `unwrap(obj)` gives any known tensor over the same memory. By default DLPack is used.
    dtypes : iterable of dtype
        The types that it can hold.
    strides : {"any", "non-negative", "dense", "row-major"}
        The layouts that it takes. "dense" is any order of axes with no gaps.
    alignment : int
        The bytes that an address must be a multiple of.
    devices : iterable of str
        The types of device that it runs on, with at least "cpu" or "cuda".
    readonly : {"honoured", "ignored", "forgotten"}
        What it does with read-only memory: keeps the flag, writes anyway, or never writes but drops
        the flag. "forgotten" implies `immutable`.
    immutable : bool
        Whether it assumes, as JAX does, that a tensor never changes. Then by default it shares
        memory only with other immutable frameworks.

    Raises
    ------
    ValueError
        If the name is taken, or an option is unknown.
    TypeError
        If `types` are not classes, or a function cannot be called.

    Examples
    --------
    >>> class Grid:
    ...     def __init__(self, values):
    ...         self.values = values
    >>> interop.register_framework(
    ...     "grids",
    ...     Grid,
    ...     wrap=lambda tensor: Grid(tensor.numpy()),
    ...     unwrap=lambda grid: grid.values,
    ...     dtypes=["float32"],
    ... )
    >>> interop.convert(torch.ones(2, 3).T, "grids").values.flags.c_contiguous
    True
    """
    if not isinstance(name, str):
        raise ArgumentTypeError(f"a framework's name must be a string, not {name!r}")
    classes = tuple(types) if isinstance(types, Iterable) else (types,)
    if not all(isinstance(cls, type) for cls in classes):
        raise ArgumentTypeError(f"types must be classes, not {types!r}")
    if not callable(wrap) or not (unwrap is None or callable(unwrap)):
        raise ArgumentTypeError("wrap and unwrap must be callable")
    for what, values in (("dtypes", dtypes), ("devices", devices)):
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ArgumentTypeError(f"{what} must be a list, not {values!r}")
    dtypes, devices = list(dtypes), list(devices)
    if not dtypes or not {"cpu", "cuda"} & set(devices):
        raise ArgumentError("a framework needs at least one dtype, and the device 'cpu' or 'cuda'")
    adapter = _Registered(
        name,
        classes,
        dtypes=dtypes,
        strides=strides,
        alignment=alignment,
        devices=devices,
        readonly=readonly,
        immutable=immutable,
    )
    adapter.make, adapter.expose = wrap, unwrap
    declare_framework(name, {cls.__module__.partition(".")[0] for cls in classes}, lambda: adapter)


def register_container(
    cls: type,
    flatten: Callable[[Any], tuple[Mapping[Any, Any], Any]],
    unflatten: Callable[[Any, dict[Hashable, Any]], Any],
) -> None:
    """Make instances of a class, and of its subclasses, containers that trees are walked through.

    Parameters
    ----------
    cls : type
        Registering it again replaces its functions.
    flatten : callable
        `flatten(obj)` gives `({key: child}, context)`. The context is all else that `unflatten`
        needs. It must not change with `obj`, since `prefetch` uses it later.
    unflatten : callable
        `unflatten(context, {key: child})` gives a new container around converted children.

    Raises
    ------
    TypeError
        If `cls` is no class, or a function cannot be called.
    ValueError
        If `cls` is one of Python's own, such as `dict`, or is `Tensor`.

    Examples
    --------
    >>> class Sample:
    ...     def __init__(self, image, name):
    ...         self.image, self.name = image, name
    >>> interop.register_container(
    ...     Sample,
    ...     lambda sample: ({"image": sample.image}, sample.name),
    ...     lambda name, children: Sample(children["image"], name),
    ... )
    >>> interop.convert(Sample(np.ones(2, "float32"), "cat"), "torch").image
    tensor([1., 1.])
    """
    if not isinstance(cls, type) or not (callable(flatten) and callable(unflatten)):
        raise ArgumentTypeError("register_container takes a class and two functions")
    if cls in SCALARS or cls in (object, dict, list, tuple, Tensor):
        raise ArgumentError(f"{cls.__name__} cannot be registered; register a subclass of it")

    def checked_flatten(obj: object) -> tuple[Children, Any]:
        parts = flatten(obj)
        if not (isinstance(parts, tuple) and len(parts) == 2 and isinstance(parts[0], Mapping)):
            raise ArgumentTypeError(
                f"the flatten function of {cls.__name__} must return ({{key: child}}, context)"
            )
        return dict(parts[0]), parts[1]

    add_container(cls, Container(checked_flatten, unflatten, compares_context=True))
    declare_container(cls)
