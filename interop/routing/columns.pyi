from collections.abc import Collection, Hashable
from typing import Any

def split_plain(containers: list[Any], keys: Collection[Hashable]) -> list[list[Any]] | None: ...
