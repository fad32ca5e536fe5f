"""Runs Cython, unless INTEROP_CYTHON_CACHE holds a translation of the same sources.

Cython's own cache depends on where the sources are, so it cannot serve the sdist's build from the
checkout's. This takes the arguments that CMakeLists.txt gives.
"""

import gc
import hashlib
import json
import os
import re
import runpy
import sys
from importlib.metadata import version
from pathlib import Path

ENTRIES_KEPT = 8  # For each module, so that going back to a branch costs nothing.


def digest(root: Path, options: list[str], dependencies: list[str]) -> str:
    files = [root / name for name in dependencies]
    contents = [file.read_bytes() if file.exists() else None for file in files]
    versions = version("cython"), version("numpy")  # These stand for their own .pxd files.
    return hashlib.sha256(repr((versions, options, contents)).encode()).hexdigest()


def read_depfile(depfile: Path, root: Path) -> set[str]:
    """The package's files that it names."""
    _, *words = re.findall(r"(?:\\ |[^\s\\])+", depfile.read_text())
    files = [Path(word.replace("\\ ", " ")).resolve() for word in words]
    return {str(file.relative_to(root)) for file in files if file.is_relative_to(root / "interop")}


def main() -> None:
    *options, source_name, _, output_name = sys.argv[1:]
    root = Path(options.pop(options.index("-I") + 1)).resolve()
    source, output = Path(source_name).resolve().relative_to(root), Path(output_name)
    folder = Path(os.environ["INTEROP_CYTHON_CACHE"], source.with_suffix(""))

    entries = sorted(folder.glob("*.json"), key=os.path.getmtime, reverse=True)
    for stored in entries:
        entry = json.loads(stored.read_text())
        if stored.stem == digest(root, options, entry["dependencies"]):
            output.write_text(entry["code"], "utf-8")
            stored.touch()
            return

    gc.disable()  # The process is short, and nearly all that Cython makes stays alive.
    runpy.run_module("cython", run_name="__main__")  # It exits if it fails.
    # A module's own .pxd counts even while it is absent, since Cython would read a new one unasked.
    read = read_depfile(Path(f"{output}.dep"), root)
    dependencies = sorted(read | {str(source.with_suffix(".pxd"))})
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / str(os.getpid())
    entry = {"dependencies": dependencies, "code": output.read_text("utf-8")}
    partial.write_text(json.dumps(entry))
    partial.replace(folder / f"{digest(root, options, dependencies)}.json")
    for stored in entries[ENTRIES_KEPT - 1 :]:
        stored.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
