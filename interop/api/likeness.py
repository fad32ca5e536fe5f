"""What `like=` takes from a tensor: its framework and its device."""

from typing import Any

from interop.errors import ArgumentTypeError, a_type
from interop.routing.native import Framework
from interop.routing.trees import flatten


def _first_tensor(obj: object) -> tuple[Framework, Any]:
    for value, framework, _ in flatten(obj)[0]:
        if framework is not None:
            return framework, value
    raise ArgumentTypeError(f"{a_type(obj)} is not a tensor, and holds none")


def target_and_device(like: object) -> tuple[Framework, Any]:
    framework, tensor = _first_tensor(like)
    return framework.target_like(tensor), framework.device_of(tensor)


def framework_of(obj: object) -> str:
    """The name of a tensor's framework, as `convert` takes it.

    Parameters
    ----------
    obj : tensor or tree
        For a tree, its first tensor counts.

    Returns
    -------
    str
        Such as "torch" or "jax", or "interop" for a `Tensor`. What is only a source, such as a
        pandas Series, gives "numpy" if it is in ordinary host memory, and otherwise "interop".

    Raises
    ------
    TypeError
        If `obj` holds no tensor.

    Examples
    --------
    >>> interop.framework_of(torch.ones(2))
    'torch'
    """
    framework, tensor = _first_tensor(obj)
    return (framework if framework.is_target else framework.target_like(tensor)).name
