"""What a GPU's memory and PCIe link can carry at most, and which CPUs are nearest to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from interop.backends.cuda import driver

PCI_DEVICES = Path("/sys/bus/pci/devices")
# For each rate in GT/s: the generation, and the share of its bits that the line code leaves.
_GENERATIONS = {
    2.5: (1, 8 / 10),
    5.0: (2, 8 / 10),
    8.0: (3, 128 / 130),
    16.0: (4, 128 / 130),
    32.0: (5, 128 / 130),
    64.0: (6, 242 / 256),
}


class PcieLink(NamedTuple):
    rate: float  # In GT/s, for each lane.
    lanes: int

    @property
    def gb_per_s(self) -> float:
        """In each direction, before the packets' headers."""
        return self.rate * self.lanes * _GENERATIONS[self.rate][1] / 8

    def __str__(self) -> str:
        return f"PCIe {_GENERATIONS[self.rate][0]}.0 x{self.lanes}"


@dataclass(frozen=True)
class Hardware:
    """None stands for what the driver or the system does not say."""

    bus_id: str
    l2_bytes: int
    memory_gb_per_s: float | None
    link: PcieLink | None
    best_link: PcieLink | None  # What the GPU could do in another slot.
    numa_node: int | None
    near_cpus: frozenset[int]

    @property
    def link_gb_per_s(self) -> float | None:
        return self.link.gb_per_s if self.link else None

    def __str__(self) -> str:
        memory = f"{self.memory_gb_per_s:.0f} GB/s" if self.memory_gb_per_s else "speed unknown"
        link = "no known PCIe link"
        if self.link:
            link = f"{self.link}, {self.link.gb_per_s:.1f} GB/s each way"
            if self.best_link and self.best_link != self.link:
                link += f" (the GPU supports {self.best_link})"
        node = "unknown" if self.numa_node is None else self.numa_node
        return (
            f"memory {memory}; L2 cache {self.l2_bytes / 2**20:g} MiB; {link}; "
            f"bus ID {self.bus_id}; NUMA node {node}"
        )


def read_hardware(ordinal: int) -> Hardware:
    """An idle GPU slows its link to save power, so the link is right only just after some work."""
    calls, what = driver.bindings(), f"describe cuda:{ordinal}"
    device = driver.check(calls.cuDeviceGet(ordinal), what)

    def attribute(name: str) -> int:
        which = getattr(calls.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.check(calls.cuDeviceGetAttribute(which, device), what))

    text = driver.check(calls.cuDeviceGetPCIBusId(32, device), what)
    bus_id = text.partition(b"\0")[0].decode().lower()
    folder = PCI_DEVICES / bus_id
    # The clock is in kHz, and the memory moves data twice in each cycle.
    memory = 2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8e9
    # Jetson and Grace Hopper list a PCIe link, but reach the host's memory by another way.
    on_chip = attribute("INTEGRATED") or attribute("PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES")
    node = _read(folder / "numa_node")
    return Hardware(
        bus_id=bus_id,
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_gb_per_s=memory or None,
        link=None if on_chip else _link(folder, "current"),
        best_link=_link(folder, "max"),
        numa_node=int(node) if node.isdigit() else None,
        near_cpus=_cpus(_read(folder / "local_cpulist")),
    )


@contextmanager
def running_on(cpus: frozenset[int]) -> Iterator[None]:
    """Keeps this thread to those of the CPUs that it may use. New pages then come from their node.

    A thread that starts meanwhile would be kept to them for good.
    """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed & cpus or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # WSL and some sandboxes have no such files.
        return ""


def _link(folder: Path, which: str) -> PcieLink | None:
    try:
        rate = float(_read(folder / f"{which}_link_speed").partition(" ")[0])  # "16.0 GT/s PCIe"
        lanes = int(_read(folder / f"{which}_link_width"))
    except ValueError:
        return None
    return PcieLink(rate, lanes) if rate in _GENERATIONS and 1 <= lanes <= 32 else None


def _cpus(text: str) -> frozenset[int]:
    """From a list such as "0-23,48-71"."""
    ranges = (part.split("-") for part in text.split(",") if part)
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))
