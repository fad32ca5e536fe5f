"""The processes that save one checkpoint together, and the few messages that they exchange.

The frameworks' own collectives carry those. No tensor crosses between processes.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from interop.errors import ArgumentError, PeerError


class Group:
    """This one is a process on its own."""

    rank, size = 0, 1

    def _gather(self, text: str) -> list[str]:
        return [text]

    def step(self, work: Callable[[], Any]) -> list[Any]:
        """What `work` gives on each rank, as JSON carries it. If one fails, all of them raise."""
        try:
            text = json.dumps({"result": work()})
        except BaseException as error:
            self._exchange(json.dumps({"error": f"{type(error).__name__}: {error}"}))
            raise
        messages = self._exchange(text)
        for rank, message in enumerate(messages):
            if "error" in message:
                raise PeerError(f"rank {rank} could not save its part: {message['error']}")
        return [message["result"] for message in messages]

    def _exchange(self, text: str) -> list[Any]:
        try:
            return list(map(json.loads, self._gather(text)))
        except RuntimeError as error:
            raise PeerError(f"a rank of the group can no longer be reached: {error}") from error


class _TorchGroup(Group):
    def __init__(self, distributed: Any, group: Any) -> None:
        self._distributed, self._group = distributed, group
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)

    def _gather(self, text: str) -> list[str]:
        texts = [""] * self.size
        self._distributed.all_gather_object(texts, text, self._group)
        return texts


class _JaxGroup(Group):
    def __init__(self, jax: Any) -> None:
        self.rank, self.size = jax.process_index(), jax.process_count()

    def _gather(self, text: str) -> list[str]:
        from jax.experimental import multihost_utils

        gather: Any = multihost_utils.process_allgather
        longest = int(gather(np.int32(len(text))).max())
        rows = gather(np.frombuffer(text.ljust(longest).encode(), np.uint8))
        return [row.tobytes().decode() for row in rows.reshape(self.size, -1)]


def as_group(group: object) -> Group:
    if group is None:
        return Group()
    if isinstance(group, str) and group == "jax" and "jax" in sys.modules:
        return _JaxGroup(sys.modules["jax"])
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and isinstance(group, distributed.ProcessGroup):
        return _TorchGroup(distributed, group)
    raise ArgumentError(
        "group is a torch process group, such as torch.distributed.group.WORLD, or 'jax' for all "
        f"of JAX's processes, not {group!r}"
    )


def share_work(sizes: list[int], holders: list[list[int]], ranks: int) -> list[int]:
    """Which of its holders writes each piece, so that replicas even out the ranks' loads."""
    loads, writers = [0] * ranks, [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: len(holders[index]) > 1):
        writers[index] = min(holders[index], key=loads.__getitem__)
        loads[writers[index]] += sizes[index]
    return writers
