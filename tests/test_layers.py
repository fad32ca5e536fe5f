"""Imports point one way. import-linter reads only Python, and does not look inside a package."""

import graphlib
import re
import tomllib

import pytest

from tests.support import ROOT, run_script

IMPORT = re.compile(
    r"^\s*(?:from (interop[\w.]*) c?import (\([^)]*\)|.*)|c?import (interop[\w.]*))", re.M
)
DEFINITION = re.compile(r"^(?:cdef class |c?p?def [^(=\n]*?)(\w+)[(:]", re.M)


def included_by(extension):
    names = re.findall(r'^include "(.+)"', extension.read_text(), re.M)
    return [extension.with_name(name) for name in names]


def import_graph(root=ROOT):
    """Each file of an extension is a module of its own, which follows those before it."""

    def name_of(path):
        return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")

    sources, follows, homes = {}, {}, {}
    for path in (root / "interop").rglob("*"):
        if path.suffix in (".py", ".pyx", ".pxd"):
            sources[name_of(path)] = sources.get(name_of(path), "") + path.read_text()
    for extension in (root / "interop").rglob("*.pyx"):
        earlier = name_of(extension)
        for path in included_by(extension):
            name = f"{name_of(extension)}.{path.stem} (included)"
            sources[name], follows[name], earlier = path.read_text(), {earlier}, name
            for defined in DEFINITION.findall(sources[name]):
                homes[f"{name_of(extension)}.{defined}"] = name

    def resolve(module, member):
        whole = f"{module}.{member}"
        return whole if whole in sources else homes.get(whole, module)

    return {
        name: {
            resolve(module, member) if module else whole
            for module, members, whole in IMPORT.findall(text)
            for member in re.findall(r"(\w+)(?: as \w+)?", members.partition("#")[0]) or [""]
        }
        - {name}
        | follows.get(name, set())
        for name, text in sources.items()
    }


def sort(graph):
    return list(graphlib.TopologicalSorter(graph).static_order())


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


def test_there_is_no_circle():
    assert len(sort(import_graph())) > 100


def test_a_circle_inside_a_package_is_noticed(tmp_path):
    (package := tmp_path / "interop/routing").mkdir(parents=True)
    (package / "first.pxd").write_text("from interop.routing.second cimport (\n    Thing,\n)\n")
    (package / "second.py").write_text("def late():\n    from interop.routing import first\n")
    with pytest.raises(graphlib.CycleError):
        sort(import_graph(tmp_path))


def test_a_module_that_an_extension_imports_before_what_it_needs_is_noticed(tmp_path):
    (package := tmp_path / "interop/routing").mkdir(parents=True)
    (package / "native.pyx").write_text('include "first.pxi"\ninclude "second.pxi"\n')
    (package / "first.pxi").write_text("from interop.routing.policy import choose\n")
    (package / "second.pxi").write_text("def late():\n    pass\n")
    (package / "policy.py").write_text("from interop.routing.native import late\n")
    with pytest.raises(graphlib.CycleError):
        sort(import_graph(tmp_path))


def test_every_cython_file_is_included_once():
    package = ROOT / "interop"
    included = [path for extension in package.rglob("*.pyx") for path in included_by(extension)]
    assert sorted(included) == sorted(package.rglob("*.pxi"))


def test_the_core_loads_alone():
    run_script("""
        import importlib.util, sys
        sys.modules["interop"] = importlib.util.module_from_spec(
            importlib.util.find_spec("interop")
        )
        import interop.core.resource
        assert "interop.copying" not in sys.modules
    """)


def test_cython_knows_every_file_that_a_module_depends_on():
    """Its list of dependencies misses `from package cimport module`."""
    for path in (ROOT / "interop").rglob("*.p[xy][dx]"):
        for package in re.findall(r"^from (interop[\w.]*) cimport", path.read_text(), re.M):
            assert not (ROOT / package.replace(".", "/")).is_dir(), path
