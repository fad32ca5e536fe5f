"""The DLPack protocol, in and out: capsules and the C exchange table."""

from interop.dlpack import native  # noqa: F401 (it fills in Tensor's exports)
