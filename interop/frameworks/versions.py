"""The oldest release of each framework that works."""

import re
from importlib import import_module

from interop.errors import MissingFrameworkError

OLDEST = {
    "torch": "2.4",
    "jax": "0.4.35",
    "tensorflow": "2.18",
    "pyarrow": "17",
    "onnxruntime": "1.20",
}


def release(version: str) -> tuple[int, ...]:
    """The numbers that a version starts with, so that a nightly counts as its release."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def is_too_old(name: str, version: str) -> bool:
    # A build from source may have no version, or 0.0.
    return name in OLDEST and any(release(version)) and release(version) < release(OLDEST[name])


def check_version(name: str) -> None:
    if name in OLDEST:
        version = str(getattr(import_module(name), "__version__", ""))
        if is_too_old(name, version):
            raise MissingFrameworkError(
                f"interop needs {name} {OLDEST[name]} or later, and this is {version}; upgrade it"
            )
