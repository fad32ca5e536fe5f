"""What this installation can do, as text. It imports no framework."""

import platform
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec

from interop.api.creation import empty
from interop.backends.cpu import engine
from interop.errors import DeviceError
from interop.frameworks import PACKAGES
from interop.frameworks.versions import OLDEST, is_too_old


def report() -> str:
    rows = [
        ("interop", f"{metadata.version('tensor-interop')}, Python {platform.python_version()}"),
        ("cpu", f"{platform.machine()}, {engine.num_threads()} threads"),
        (
            "instruction set",
            f"{engine.instruction_set()} (of {', '.join(engine.instruction_sets())})",
        ),
        ("tuning", engine.tuning()),
        *_cuda(),
        *_frameworks(),
    ]
    return "\n".join(f"{label:<17}{value}" for label, value in rows)


def _cuda() -> Iterator[tuple[str, str]]:
    try:
        empty(0, "uint8", device="cuda")
    except DeviceError as error:
        yield "cuda", f"unavailable: {error}"
        return
    from interop.backends.cuda.driver import describe_devices
    from interop.backends.cuda.kernels import cache

    for ordinal, description in enumerate(describe_devices()):
        yield f"cuda:{ordinal}", description
    yield "kernel cache", ", ".join(map(str, cache.directories()))


def _frameworks() -> Iterator[tuple[str, str]]:
    distributions = metadata.packages_distributions()
    for name, (package, *_) in PACKAGES.items():
        if find_spec(package) is None:
            yield name, "not installed"
        else:
            versions = {metadata.version(found) for found in distributions.get(package, [])}
            listed = ", ".join(sorted(versions)) or "installed"
            too_old = versions and all(is_too_old(name, version) for version in versions)
            yield name, f"{listed} (too old: needs {OLDEST[name]})" if too_old else listed
