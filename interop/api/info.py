"""What this installation can do, as data and as text."""

import platform
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from interop.api.native import empty
from interop.backends.cpu import native
from interop.errors import DeviceError
from interop.frameworks import PACKAGES
from interop.frameworks.versions import OLDEST, is_too_old
from interop.probes import PROBES


def facts() -> dict[str, Any]:
    return {
        "interop": metadata.version("tensor-interop"),
        "python": platform.python_version(),
        "cpu": {
            "architecture": platform.machine(),
            "threads": native.num_threads(),
            "instruction_set": native.instruction_set(),
            "instruction_sets": list(native.instruction_sets()),
            "tuning": native.tuning(),
        },
        "cuda": _cuda(),
        "frameworks": dict(_frameworks()),
        "probes": dict(_probes()),
    }


def report() -> str:
    known = facts()
    cpu, cuda = known["cpu"], known["cuda"]
    rows = {
        "interop": f"{known['interop']}, Python {known['python']}",
        "cpu": f"{cpu['architecture']}, {cpu['threads']} threads",
        "instruction set": f"{cpu['instruction_set']} (of {', '.join(cpu['instruction_sets'])})",
        "tuning": cpu["tuning"],
    }
    if cuda["error"] is None:
        rows |= cuda["devices"] | {"kernel cache": ", ".join(cuda["kernel_cache"])}
    else:
        rows["cuda"] = f"unavailable: {cuda['error']}"
    for name, found in known["frameworks"].items():
        rows[name] = ", ".join(found["versions"]) or "installed"
        if not found["installed"]:
            rows[name] = "not installed"
        elif found["too_old"]:
            rows[name] += f" (too old: needs {OLDEST[name]})"
    lines = [f"{label:<17}{value}" for label, value in rows.items()]
    lines.append("\nprobes of other libraries' private names")
    for name, probe in known["probes"].items():
        lines.append(f"{name:<26}{probe['state']}")
        if probe["state"] != "on":
            lines.append(f"{'':<26}so {probe['fallback']}")
    return "\n".join(lines)


def _cuda() -> dict[str, Any]:
    try:
        empty(0, "uint8", device="cuda")
    except DeviceError as error:
        return {"error": str(error), "devices": {}, "kernel_cache": []}
    from interop.backends.cuda.driver import describe_devices
    from interop.backends.cuda.kernels import cache

    return {
        "error": None,
        "devices": {f"cuda:{ordinal}": text for ordinal, text in enumerate(describe_devices())},
        "kernel_cache": list(map(str, cache.directories())),
    }


def _frameworks() -> Iterator[tuple[str, dict[str, Any]]]:
    distributions = metadata.packages_distributions()
    for name, (package, *_) in PACKAGES.items():
        installed = find_spec(package) is not None
        found = distributions.get(package, []) if installed else []
        versions = sorted(set(map(metadata.version, found)))
        too_old = bool(versions) and all(is_too_old(name, version) for version in versions)
        yield name, {"installed": installed, "versions": versions, "too_old": too_old}


def _probes() -> Iterator[tuple[str, dict[str, str]]]:
    """Those of the installed libraries, which it imports to try them."""
    for name, probe in PROBES.items():
        if find_spec(probe.library) is not None:
            yield name, {"state": probe.state, "fallback": probe.fallback, "until": probe.until}
