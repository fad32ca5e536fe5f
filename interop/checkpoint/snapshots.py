"""The copy of a run's tensors that a background save writes while the run goes on."""

from collections.abc import Hashable, Sequence

from interop.api import copy_many, empty, states
from interop.api.types import DType, Tensor
from interop.checkpoint.cutting import is_on_host
from interop.checkpoint.mapping import PageTrimmer

_ALIGNMENT = 64
_MOST_WASTE = 2


class _Memory:
    """Kept for the next save, since new pages cost more than the copy into them."""

    def __init__(self) -> None:
        self._blocks: dict[str, Tensor] = {}
        states.register_cache(self)

    def trim(self) -> None:
        self._blocks = {}  # A save that is under way holds its own views.

    def blocks(self, sizes: dict[str, int]) -> dict[str, Tensor]:
        """Bytes on each of these devices. Blocks that will not do go before new ones are made."""
        self._blocks = blocks = {
            device: block
            for device, block in self._blocks.items()
            if sizes.get(device, 0) <= block.nbytes <= _MOST_WASTE * sizes.get(device, 0)
        }
        for device in sizes.keys() - blocks.keys():
            blocks[device] = empty(
                sizes[device], "uint8", device=device, allocator=_SOURCES[device]
            )
        return blocks


# Named, so that `memory.use` cannot put a snapshot in memory that is shared or limited.
_SOURCES = {"cpu": "pool", "pinned": "pinned"}
_memory = _Memory()


def snapshot(sources: Sequence[tuple[Tensor, DType]]) -> list[Tensor]:
    """A row-major copy of each tensor, as its type. It lasts until the next call.

    Those from a GPU are in pinned memory, and have arrived.
    """
    keys = [(states.view_key(source), dtype) for source, dtype in sources]
    distinct = dict(zip(keys, sources, strict=True))
    places: dict[Hashable, tuple[str, int]] = {}
    sizes: dict[str, int] = {}
    for key, (source, dtype) in distinct.items():
        device = "cpu" if is_on_host(source) else "pinned"
        places[key] = device, (offset := sizes.get(device, 0))
        sizes[device] = offset + -(-source.size * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
    blocks = _memory.blocks(sizes)
    copies: dict[Hashable, Tensor] = {}
    batches: dict[object, tuple[list[Tensor], list[Tensor]]] = {}
    for key, (source, dtype) in distinct.items():
        device, offset = places[key]
        copies[key] = Tensor.from_buffer(blocks[device].buffer, dtype, source.shape, offset=offset)
        destinations, originals = batches.setdefault(source.buffer.device, ([], []))
        destinations.append(copies[key])
        originals.append(source)
    trimmer = PageTrimmer()
    for destinations, originals in batches.values():
        copy_many(destinations, originals)
        for original in originals:
            trimmer.note(original)
    trimmer.trim()
    return [copies[key] for key in keys]
