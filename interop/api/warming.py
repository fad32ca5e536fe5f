"""`warm_up`: compiling the CUDA kernels before they are needed."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from interop.api.native import copy, empty
from interop.core.native import Device, DType
from interop.errors import ArgumentError


def warm_up(
    casts: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = (),
    *,
    saturate: bool = False,
    device: object = None,
    architecture: str | int | None = None,
) -> Path | None:
    """Compile the CUDA kernels now, so that no later copy has to.

    It covers every layout and size of plain copies and of the given casts, alone and in batches.
    The kernels go to a disk cache that every user of this Python environment can read, so only the
    first call on a machine is slow.

    Parameters
    ----------
    casts : mapping or iterable of pairs
        The casts that the program makes, as pairs of source and destination dtypes, or a mapping.
    saturate : bool
        Whether it makes them with ``saturate=True``.
    device : device, optional
        The GPU to compile for and to load the kernels on. The default is the current one.
    architecture : str or int, optional
        In place of `device`, the compute capability of a GPU that need not be present, such as
        ``"sm_90"``, ``"9.0"`` or ``90``. Only the cache is filled, and no driver is needed.

    Returns
    -------
    Path or None
        The cache's folder. If `device` was warmed but no cache can be written, it warns and gives
        None.

    Raises
    ------
    InteropError
        For a cast that does not exist, a missing GPU or NVRTC, or, with `architecture`, a cache
        that cannot be written.

    Examples
    --------
    >>> folder = interop.warm_up({"float32": "bfloat16", "uint8": "float32"})  # Needs a GPU.
    """
    pairs = [_as_cast(cast) for cast in (casts.items() if isinstance(casts, Mapping) else casts)]
    if architecture is not None and device is not None:
        raise ArgumentError("warm_up takes a device or an architecture, not both")
    if device is not None and Device(device).type != "cuda":
        raise ArgumentError(f"warm_up is for a GPU such as 'cuda:0', not {Device(device)}")
    capability = None if architecture is None else _as_capability(architecture)

    from interop.backends.cuda import driver

    driver.bindings()  # Names the extra if it is missing.
    from interop.backends.cuda.kernels import warming

    expressions = warming.expressions_for(pairs, saturate)
    if capability:
        return warming.fill_cache(expressions, capability)
    gpu = empty(0, "uint8", device="cuda" if device is None else device).device
    return warming.load(expressions, gpu.index)


def _as_cast(cast: object) -> tuple[DType, DType]:
    if not isinstance(cast, tuple | list) or len(cast) != 2:
        raise ArgumentError(f"each cast is a pair such as ('float32', 'bfloat16'), not {cast!r}")
    source, destination = map(DType, cast)
    copy(empty(0, destination), empty(0, source))  # Refuses what is no cast.
    return source, destination


def _as_capability(architecture: object) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:sm_)?([1-9][0-9]?)\.?([0-9])", str(architecture)):
        return int(match[1]), int(match[2])
    raise ArgumentError(f"an architecture is written 'sm_90', '9.0' or 90, not {architecture!r}")
