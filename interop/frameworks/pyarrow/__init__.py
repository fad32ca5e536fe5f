"""The adapter for PyArrow's tensors, columns and tables."""
