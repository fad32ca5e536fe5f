"""Share or copy: what a framework takes, the decision on each tensor, and trees of them."""

from interop.routing import cuda_export, host_export, router  # noqa: F401 (they fill in Tensor)
