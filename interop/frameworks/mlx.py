"""MLX, as a source. Its arrays are values: several may share one buffer, which none changes."""

import mlx.core

from interop.routing.native import Framework

ADAPTER = Framework("mlx", (mlx.core.array,), readonly="forgotten", devices=("cpu", "other"))
