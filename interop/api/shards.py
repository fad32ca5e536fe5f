"""Sharded tensors, for a feature that reads or writes them shard by shard."""

from interop.routing.placing import local_pieces
from interop.routing.shards import Piece, Region, Shape, Sharded, shape_of, whole

__all__ = ["Piece", "Region", "Shape", "Sharded", "local_pieces", "shape_of", "whole"]
