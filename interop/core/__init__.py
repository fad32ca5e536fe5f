"""What a tensor is, and the interfaces that backends and allocators implement."""
