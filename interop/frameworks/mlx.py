"""MLX, as a source. Its arrays are values: several may share one buffer, which none changes."""

import mlx.core

from interop.routing.framework import Framework

ADAPTER = Framework("mlx", (mlx.core.array,), readonly="forgotten", devices=("cpu", "other"))
