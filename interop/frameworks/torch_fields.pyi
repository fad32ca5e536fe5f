from collections.abc import Callable

TYPE_NAMES: tuple[str, ...]

def find_fields(new_tensor: Callable[..., object]) -> bool: ...
