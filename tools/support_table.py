"""Rewrites the support table in docs/exchange.md from the adapters' own data."""

import re
from collections.abc import Iterable
from pathlib import Path

from interop.core.native import all_dtypes
from interop.routing.native import target_named

PAGE = Path(__file__).resolve().parent.parent / "docs/exchange.md"
TARGETS = ("numpy", "cupy", "torch", "jax", "tensorflow", "pyarrow", "onnxruntime")
_MARKED = re.compile(r"(?<=<!-- support table -->\n).*(?=<!-- end of table -->)", re.DOTALL)


def _row(label: str, cells: Iterable[object]) -> str:
    return f"| {label} | {' | '.join(map(str, cells))} |\n"


def table() -> str:
    adapters = [target_named(name).describe() for name in TARGETS]
    rows = [_row("", TARGETS), _row("---", ["---"] * len(TARGETS))]
    rows += [_row(key, (each[key] for each in adapters)) for key in ("strides", "alignment")]
    writes = {"honoured": "unless read-only", "ignored": "always"}
    rows.append(
        _row("writes", ("never" if a["immutable"] else writes[a["readonly"]] for a in adapters))
    )
    rows.append(_row("devices", (", ".join(each["devices"]) for each in adapters)))
    alike: dict[tuple[str, ...], list[str]] = {}
    for dtype in map(str, all_dtypes()):
        alike.setdefault(tuple(each["dtypes"].get(dtype, "-") for each in adapters), []).append(
            dtype
        )
    return "".join(rows + [_row(", ".join(names), cells) for cells, names in alike.items()])


def updated_page() -> str:
    text, count = _MARKED.subn(table(), PAGE.read_text())
    if count != 1:
        raise SystemExit(f"{PAGE} has lost the comments that mark its table")
    return text


if __name__ == "__main__":
    PAGE.write_text(updated_page())
