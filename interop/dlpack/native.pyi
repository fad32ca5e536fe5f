from collections.abc import Callable

# consumers.pxi

def declare_borrower(package: str, load: Callable[[], object]) -> None: ...
