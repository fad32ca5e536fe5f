"""Share or copy: what a framework takes, the decision on each tensor, and trees of them."""

from interop.routing import cuda_export, host_export, router, scalars  # noqa: F401 (Tensor's methods)
