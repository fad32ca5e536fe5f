"""How bytes move: operands are checked, planned, and run on a backend."""

from interop.copying import native  # noqa: F401 (it fills in Tensor.bitcast)
