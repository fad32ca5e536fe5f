"""What a tensor is, and the interfaces that backends and allocators implement."""

from interop.core import native  # noqa: F401 (first, since it imports `resource` half-way)
