"""The DLPack protocol, in and out: capsules and the C exchange table."""

from interop.dlpack import exchange_table, exporting  # noqa: F401 (they fill in Tensor's exports)
