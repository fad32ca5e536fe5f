"""Keras 3 variables, as a source. Each stands for a tensor of its backend."""

from typing import Any

import keras

from interop.core.native import Tensor
from interop.routing.native import Framework, framework_of, reread
from interop.routing.shards import Sharded


class Keras(Framework):
    def unwrap(self, obj: Any) -> Any:
        return obj.value

    def shards_of(self, obj: Any) -> Sharded | None:
        backend = framework_of(value := obj.value)
        return backend.shards_of(value) if backend else None

    def read(self, obj: Any, stream: object) -> Tensor:
        return reread(obj.value, stream)


ADAPTER = Keras("keras", (keras.Variable,) if hasattr(keras, "Variable") else ())
