"""The torch adapter. What runs for every tensor is Cython, and the rest is Python."""
