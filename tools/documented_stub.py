"""Writes the stub that is installed beside an extension: its types, with its docstrings.

An editor cannot read a docstring from compiled code. The types come from the .pyi file, which
stubtest checks, and the docstrings from the Cython source, so that each is written only once.

    python tools/documented_stub.py interop/core/native.pyx build/native.pyi
"""

import ast
import inspect
import re
import sys
from pathlib import Path

# The header of a class or a function, up to the colon that ends a line, and any docstring.
DEFINITION = re.compile(
    r"^(?P<indent>(?:    )?)(?:(?:cdef )?class (?P<cls>\w+)|c?p?def [^(=:\n]*?(?P<function>\w+)\()"
    r"(?s:.*?):(?: *#.*)?\n(?: +(?P<doc>r?\"\"\"(?s:.*?)\"\"\"))?",
    re.MULTILINE,
)


def source_of(module: Path) -> str:
    def included(statement: re.Match[str]) -> str:
        return module.with_name(statement[1]).read_text("utf-8")

    return re.sub(r'^include "(.+)"$', included, module.read_text("utf-8"), flags=re.MULTILINE)


def docstrings_in(source: str) -> dict[str, str]:
    """By qualified name."""
    docstrings, owner = {}, ""
    for found in DEFINITION.finditer(source):
        name = found["cls"] or found["function"]
        if not found["indent"]:
            owner = name
        if found["doc"]:
            text = ast.literal_eval(found["doc"]).rpartition("\n--\n")[2]  # After any signature.
            docstrings[f"{owner}.{name}" if found["indent"] else name] = inspect.cleandoc(text)
    return docstrings


def add_docstrings(statements: list[ast.stmt], docstrings: dict[str, str], owner: str = "") -> None:
    for node in statements:
        if isinstance(node, ast.ClassDef):
            add_docstrings(node.body, docstrings, f"{node.name}.")
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and owner + node.name in docstrings:
            node.body.insert(0, ast.Expr(ast.Constant(docstrings[owner + node.name])))


def documented_stub(module: Path) -> str:
    stub = ast.parse(module.with_suffix(".pyi").read_text("utf-8"))
    add_docstrings(stub.body, docstrings_in(source_of(module)))
    return ast.unparse(stub) + "\n"


if __name__ == "__main__":
    module, output = map(Path, sys.argv[1:])
    output.write_text(documented_stub(module), "utf-8")
