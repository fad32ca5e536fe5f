"""Share or copy: what a framework takes, the decision on each tensor, and trees of them."""

from interop.routing import native  # noqa: F401 (it fills in Tensor's methods)
