"""Checkpoints on the hub, in object stores and at URLs. Nothing imports this until one is named."""
