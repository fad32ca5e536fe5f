"""Imports point one way. import-linter reads only Python, and does not look inside a package."""

import graphlib
import re
import tomllib

import pytest

from tests.support import ROOT, run_script

# Tensor, its views, Buffer, Backend and Allocator need each other. No other modules may.
CIRCLE = {
    f"interop.core.{name}"
    for name in ("tensor", "views", "methods", "buffer", "backend", "allocator")
}
IMPORT = re.compile(
    r"^\s*(?:from (interop[\w.]*) c?import (\([^)]*\)|.*)|c?import (interop[\w.]*))", re.M
)


def import_graph(root=ROOT):
    sources = {}
    for path in (root / "interop").rglob("*"):
        if path.suffix in (".py", ".pyx", ".pxd"):
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            sources[name] = sources.get(name, "") + path.read_text()
    return {
        name: {
            f"{module}.{member}" if f"{module}.{member}" in sources else module or whole
            for module, members, whole in IMPORT.findall(text)
            for member in re.findall(r"(\w+)(?: as \w+)?", members.partition("#")[0]) or [""]
        }
        - {name}
        for name, text in sources.items()
    }


def sort_outside_the_circle(graph):
    def merged(name):
        return "the circle" if name in CIRCLE else name

    sorter = graphlib.TopologicalSorter()
    for name, imported in graph.items():
        sorter.add(merged(name), *({*map(merged, imported)} - {merged(name)}))
    return list(sorter.static_order())


def test_imports_follow_the_layers():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    layers = tools["importlinter"]["contracts"][0]["layers"]
    depth = {name: index for index, layer in enumerate(layers) for name in layer.split(" | ")}
    imports = [
        (name, imported)
        for name, modules in import_graph().items()
        if name not in ("interop", "interop.__main__")
        for imported in modules
    ]
    assert len(imports) > 300
    for name, imported in imports:
        ours, theirs = name.split(".")[1], imported.split(".")[1]
        assert ours == theirs or depth[theirs] > depth[ours], f"{name} imports {imported}"


def test_checkpoint_uses_only_the_api():
    imported = {
        module.split(".")[1]
        for name, modules in import_graph().items()
        if name.startswith("interop.checkpoint")
        for module in modules
    }
    assert imported == {"api", "checkpoint", "errors"}


def test_there_is_no_other_circle():
    assert len(CIRCLE) <= 6 and len(sort_outside_the_circle(import_graph())) > 100


def test_a_circle_inside_a_package_is_noticed(tmp_path):
    (package := tmp_path / "interop/routing").mkdir(parents=True)
    (package / "first.pxd").write_text("from interop.routing.second cimport (\n    Thing,\n)\n")
    (package / "second.py").write_text("def late():\n    from interop.routing import first\n")
    with pytest.raises(graphlib.CycleError):
        sort_outside_the_circle(import_graph(tmp_path))


@pytest.mark.parametrize("first", sorted(CIRCLE))
def test_the_circle_loads_from_any_of_its_modules(first):
    run_script(f"""
        import importlib.util, sys
        sys.modules["interop"] = importlib.util.module_from_spec(
            importlib.util.find_spec("interop")
        )
        importlib.import_module("{first}")
        assert "interop.api" not in sys.modules
    """)


def test_cython_knows_every_file_that_a_module_depends_on():
    """Its list of dependencies misses `from package cimport module`."""
    for path in (ROOT / "interop").rglob("*.p[xy][dx]"):
        for package in re.findall(r"^from (interop[\w.]*) cimport", path.read_text(), re.M):
            assert not (ROOT / package.replace(".", "/")).is_dir(), path
