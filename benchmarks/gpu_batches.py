"""The part of ``benchmarks.gpu_copy`` that times batches, indices, scales, trees and prefetch."""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

import interop
from benchmarks.gpu_report import OURS, Action, Report, print_heading, print_row, speed_up
from interop.transfer import prefetch

BLOCK_BYTES = 8 << 10


def noise(*shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


def are_equal(found: Any, expected: Iterable[Any]) -> bool:
    return all(map(np.array_equal, interop.convert(found, "numpy"), expected))


def milliseconds(report: Report, name: str, actions: dict[str, Action]) -> dict[str, float]:
    times = report.seconds(actions, calls=1)
    print_row(name, {name: seconds * 1e3 for name, seconds in times.items()})
    return times


def blocks(report: Report, origin: str) -> None:
    """Each block has an allocation of its own, in an order that lets none be merged."""
    count = 100 if report.rehearsal else 10_000
    values = noise(count, BLOCK_BYTES)
    order = np.random.default_rng(0).permutation(count)
    dsts = [interop.empty(BLOCK_BYTES, "uint8", device="cuda") for _ in values]
    if origin == "cuda":
        srcs = [interop.asarray(row, device="cuda") for row in values]
    else:
        pool = (cupyx.empty_pinned if origin == "pinned" else np.empty)(values.shape, np.uint8)
        pool[:] = values
        srcs = [interop.asarray(row) for row in pool]
    srcs = [srcs[i] for i in order]

    def in_torch() -> Any:
        return interop.convert((dsts, srcs), "torch", copy=False)

    def verified(makers: dict[str, Callable[[], Action]]) -> dict[str, Action]:
        return report.verified(
            makers,
            lambda _: are_equal(dsts, values[order]),
            reset=lambda: interop.copy_many(dsts, [np.uint8(0)] * count),
        )

    def with_torch() -> Action:
        operands = in_torch()
        return functools.partial(importlib.import_module("torch")._foreach_copy_, *operands)

    peers = verified({"torch": with_torch})
    operands = {"Tensors": (dsts, srcs)} | ({"torch operands": in_torch()} if peers else {})
    for kind, pair in operands.items():
        action = functools.partial(interop.copy_many, *pair)
        actions = verified({OURS: lambda action=action: action}) | peers
        times = milliseconds(report, f"{count:,} x 8 KiB from {origin}, {kind}", actions)
        if origin == "cuda":
            report.target(f"copy_many of {kind}, lead on torch", 3, speed_up(times, "torch"))


def swaps(report: Report) -> None:
    """Blocks of a paged cache, for all its layers, as a server moves them to make room."""
    layers, held, count, size = (2, 8, 3, 256) if report.rehearsal else (32, 512, 128, 32 << 10)
    values = noise(held, size)
    to, origin = (np.random.default_rng(seed).permutation(held)[:count] for seed in (0, 1))
    caches = {
        "cuda": [interop.empty(values.shape, "uint8", device="cuda") for _ in range(layers)],
        "pinned": [cupyx.empty_pinned(values.shape, np.uint8) for _ in range(layers)],
    }
    for way, (dst, src) in {"in": ("cuda", "pinned"), "out": ("pinned", "cuda")}.items():
        dsts, srcs = caches[dst], caches[src]
        interop.copy_many(srcs, [values] * layers)

        def with_torch(dsts: Any = dsts, srcs: Any = srcs) -> Action:
            sides = interop.convert((dsts, srcs), "torch", copy=False)
            views = [
                [layer[i] for layer in side for i in rows]
                for side, rows in zip(sides, (to, origin), strict=True)
            ]
            copy = importlib.import_module("torch")._foreach_copy_
            return functools.partial(copy, *views, non_blocking=True)

        ours = functools.partial(interop.copy_many, dsts, srcs, dst_index=to, src_index=origin)
        actions = report.verified(
            {OURS: lambda ours=ours: ours, "torch": with_torch},
            lambda _, dsts=dsts: are_equal(interop.take(dsts, to), [values[origin]] * layers),
            reset=lambda dsts=dsts: interop.copy_many(dsts, [np.uint8(0)] * layers),
        )
        milliseconds(report, f"swap {way} {count} blocks of {layers} layers", actions)


def fused_copies(report: Report) -> None:
    """Rows by an index, and scaled values, from memory on the device and on the host."""
    count, side = (4, 16) if report.rehearsal else (256, 224)
    table, pixels = noise(count * 1024, 1024 if count > 4 else 16), noise(count, side, side, 3)
    index = np.random.default_rng(0).integers(0, len(table), len(table) // 2)
    scale = np.float32([0.5, 0.25, 3])[:, None, None]
    block_scale = noise(len(table) // 128, -(-table.shape[1] // 128)).astype(np.float32)
    spread = block_scale.repeat(128, 0).repeat(128, 1)[:, : table.shape[1]]

    def normalised(images: interop.Tensor) -> interop.Tensor:
        return interop.asarray(interop.scaled(images.permute(0, 3, 1, 2), scale), device="cuda")

    def torch_normalised(images: Any) -> Action:
        tensor = interop.convert(images, "torch")
        factor = interop.convert(scale, "torch", device="cuda")
        return lambda: tensor.cuda().permute(0, 3, 1, 2).contiguous() * factor

    def torch_rows(rows: Any) -> Action:
        tensor = interop.convert(rows, "torch")
        positions = interop.convert(index, "torch", device=tensor.device)
        return lambda: tensor.index_select(0, positions).cuda()

    for origin in ("cuda", "cpu"):
        rows, images, factors = interop.convert(
            (table, pixels, block_scale), "interop", device=origin
        )
        by_block = interop.scaled(rows, factors, block=(128, 128))
        cases: dict[str, tuple[Action, dict[str, Callable[[], Action]], Any]] = {
            "take random rows": (
                functools.partial(interop.take, rows, index, device="cuda"),
                {"torch": functools.partial(torch_rows, rows)},
                table[index],
            ),
            "normalise images as planes": (
                functools.partial(normalised, images),
                {"torch": functools.partial(torch_normalised, images)},
                pixels.transpose(0, 3, 1, 2) * scale,
            ),
            "decode blocks of 128 x 128": (
                functools.partial(interop.asarray, by_block, device="cuda"),
                {},
                table * spread,
            ),
        }
        for name, (ours, peers, expected) in cases.items():
            actions = report.verified(
                {OURS: lambda ours=ours: ours} | peers,
                lambda result, expected=expected: are_equal([result], [expected]),
            )
            milliseconds(report, f"{name}, from {origin}", actions)


def trees(report: Report) -> None:
    leaves = [noise(64 + 80 * i) for i in range(200)]
    on_device = interop.convert(leaves, "cupy")

    def torch_upload() -> Action:
        tensors = interop.convert(leaves, "torch")
        return lambda: [tensor.to("cuda", non_blocking=True) for tensor in tensors]

    def torch_download() -> Action:
        tensors = interop.convert(on_device, "torch")
        return lambda: [tensor.cpu() for tensor in tensors]

    upload = {
        OURS: lambda: functools.partial(interop.convert, leaves, "cupy"),
        "torch": torch_upload,
        "cupy": lambda: lambda: [cupy.asarray(leaf) for leaf in leaves],
    }
    download = {
        OURS: lambda: functools.partial(interop.convert, on_device, "numpy"),
        "torch": torch_download,
        "cupy": lambda: lambda: [leaf.get() for leaf in on_device],
    }
    for way, makers in {"upload": upload, "download": download}.items():
        actions = report.verified(makers, lambda result: are_equal(result, leaves))
        milliseconds(report, f"{way} a tree of 200 leaves, up to 16 KiB", actions)


def pipeline(report: Report) -> None:
    """The consumer's work is a run of device copies."""
    steps, rounds = (3, 1) if report.rehearsal else (20, 16)
    batch = noise(2, 32, 32, 3) if report.rehearsal else noise(128, 224, 224, 3)
    planes = batch.transpose(0, 3, 1, 2)
    output = cupy.empty(planes.shape, np.float32)

    def consume(items: Iterable[Any]) -> None:
        for item in items:
            arguments = output.data.ptr, item.data.ptr, item.nbytes, runtime.memcpyDefault, 0
            for _ in range(rounds):
                runtime.memcpyAsync(*arguments)

    ways = {
        "convert": lambda items: (interop.convert(x, "cupy", dtype="float32") for x in items),
        "prefetch": lambda items: prefetch(items, "cupy", dtype="float32"),
    }
    for name, feed in ways.items():
        actions = report.verified(
            {OURS: lambda feed=feed: lambda: consume(feed(itertools.repeat(planes, steps)))},
            lambda _: np.array_equal(output.get(), planes),
            reset=lambda: interop.copy(output, np.float32(0)),
        )
        milliseconds(report, f"{steps} image batches through {name}", actions)


def run(report: Report) -> None:
    print_heading("milliseconds of wall time")
    for origin in ("cuda", "pinned", "pageable"):
        blocks(report, origin)
    swaps(report)
    fused_copies(report)
    trees(report)
    pipeline(report)
