"""Functions across frameworks: `custom_op` for kernels, and `bridge` for a framework's functions.

`callers` has one module for each framework that can call an op, and `callees` one for each
framework that a bridged function can be written in. Each is imported when its framework first turns
up.
"""

from interop.ops.bridging import bridge
from interop.ops.custom import custom_op
from interop.ops.specs import Spec

__all__ = ["Spec", "bridge", "custom_op"]
