"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a link means the same here as on GitHub.
"""

import enum
import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

import interop

ROOT = Path(__file__).resolve().parent.parent


def _linked_programs() -> list[str]:
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    return [
        (page.parent / target).resolve().relative_to(ROOT).as_posix()
        for page in pages
        for target in re.findall(r"\]\(([\w./-]+\.py)\)", page.read_text())
    ]


project = "interop"
release = interop.__version__
html_theme = "furo"
html_show_copyright = html_copy_source = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
source_suffix = {".md": "markdown", ".rst": "restructuredtext", ".py": "markdown"}
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "docs/api/*.rst", "examples/*.py"]
include_patterns += _linked_programs()
exclude_patterns = [".*", "build", "dist"]
myst_heading_anchors = 4
smartquotes = False

# Inherited members are shown, except from these.
_NOT_OURS = ("int", "BaseException", "AttributeError", "ImportError", "OSError", "Mapping")
default_role = "literal"
autodoc_default_options = {"members": True, "inherited-members": ", ".join(_NOT_OURS)}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

_CONTENTS = """
```{toctree}
:hidden:
:glob:

docs/*
CHANGELOG
```

```{toctree}
:hidden:
:glob:
:caption: Examples

examples/*
```
"""


def _complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    if name == root_doc:
        source[0] += _CONTENTS
    elif (ROOT / f"{name}.py").exists():
        # Only the examples are in the contents.
        source[0] = f"---\norphan: true\n---\n# {name}.py\n\n`````python\n{source[0]}`````\n"


def _list_enum_members(
    app: Sphinx, kind: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    if isinstance(obj, enum.EnumType):
        members: dict[str, enum.Enum] = dict(obj.__members__)
        listed = ", ".join(f"`{label}` ({member.value})" for label, member in members.items())
        lines += ["", ".. rubric:: Members", "", listed, ""]


def _write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete_page)
    app.connect("autodoc-process-docstring", _list_enum_members)
    app.connect("build-finished", _write_index)
