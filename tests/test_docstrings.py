"""Every public name says what it takes, and has an example that is true."""

import ast
import inspect
import re
import subprocess
import sys

import pytest

import interop
from interop.backends.cpu import native
from tests import docstrings
from tests.docstrings import NEEDS_A_GPU, PUBLIC, docstring_of, names_under
from tests.formats.models import pass_through_file
from tests.support import ROOT
from tools.documented_stub import documented_stub


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_every_parameter_and_an_example(name):
    value, docstring = PUBLIC[name], docstring_of(name)
    assert re.match(r".+\.\n\n", docstring), "it must start with a summary of one line"
    assert "Examples\n--------\n>>> " in docstring and "+SKIP" not in docstring
    described = names_under("Parameters", docstring)
    assert sorted(described) == sorted(docstrings.parameters_of(value))
    if inspect.isclass(value):
        members = docstrings.members_of(value)
        plain = {key for key in members if not docstrings.has_own_docstring(members[key])}
        if value.__base__.__module__.startswith("interop"):
            plain -= set(docstrings.members_of(value.__base__))
        assert plain <= {*described, *names_under("Attributes", docstring)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "identity.tflite").write_bytes(pass_through_file("FLOAT32", [2]))
    flags = ["-shared", "-fPIC", f"-I{interop.delegates.include_dir()}"]
    source = ROOT / "tests/delegates/plugin.c"
    subprocess.run(["cc", *flags, source, "-o", folder / "my_delegate.so"], check=True)
    return folder


@pytest.mark.parametrize("name", [name for name in PUBLIC if NEEDS_A_GPU not in docstring_of(name)])
def test_an_example_is_true(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    threads = native.num_threads()
    try:
        docstrings.run_examples(name)
    finally:
        interop.set_num_threads(threads)


def test_the_reference_has_a_page_for_each_public_module():
    pages = {page.stem for page in (ROOT / "docs/api").glob("*.rst")}
    assert pages == {module.__name__ for module in docstrings.public_modules()}


def test_the_installed_stubs_have_the_compiled_docstrings():
    checked = 0
    for module in {getattr(value, "__module__", None) or "" for value in PUBLIC.values()}:
        source = ROOT / f"{module.replace('.', '/')}.pyx"
        for node in ast.parse(documented_stub(source)).body if source.exists() else ():
            value = vars(sys.modules[module]).get(getattr(node, "name", None))
            members = node.body if isinstance(node, ast.ClassDef) else []
            for each in [node, *members] if any(value is v for v in PUBLIC.values()) else ():
                name = getattr(each, "name", "_")
                compiled = value if each is node else getattr(value, name, None)
                if not name.startswith("_") and "Examples" in (compiled.__doc__ or ""):
                    assert ast.get_docstring(each) == inspect.getdoc(compiled), name
                    checked += 1
    assert checked > 50
