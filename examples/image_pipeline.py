"""Feeds ResNet-18 from a mapped file of uint8 HWC images, and checks it against plain torch.

There are two ways to make a batch. For training, DataLoader workers crop and flip each image, and
`stack` writes those views into shared memory. For evaluation, `take` picks centre crops from the
file. Either way the batch stays uint8 until `prefetch` brings it to the model's device, where one
pass makes it normalised float CHW.
"""

import argparse
import functools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from resnet import ResNet18
from torch.utils.data import DataLoader, Dataset

import interop

Batch = dict[str, Any]

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


class Crops(Dataset[Batch]):
    """Square views of the file's images: random and perhaps flipped, or else central."""

    def __init__(self, path: Path, side: int, *, random: bool) -> None:
        self.path, self.side, self.random = path, side, random

    def images(self) -> np.ndarray:
        return mapped(self.path)

    def central(self) -> np.ndarray:
        top, left = (np.array(self.images().shape[1:3]) - self.side) // 2
        return self.images()[:, top : top + self.side, left : left + self.side]

    def __len__(self) -> int:
        return len(self.images())

    def __getitem__(self, index: int) -> Batch:
        if not self.random:
            return {"image": self.central()[index], "index": index}
        rng, image = np.random.default_rng(index), self.images()[index]
        top, left = rng.integers(np.array(image.shape[:2]) - self.side, endpoint=True)
        crop = image[top : top + self.side, left : left + self.side]
        return {"image": crop[:, :: rng.choice([1, -1])], "index": index}


@functools.cache
def mapped(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


def stacked(crops: Crops, batches: list[list[int]], workers: int) -> Iterable[Batch]:
    return DataLoader(crops, batch_sampler=batches, num_workers=workers, collate_fn=interop.stack)


def taken(crops: Crops, batches: list[list[int]]) -> Iterable[Batch]:
    table = {"image": crops.central(), "index": np.arange(len(crops))}
    return (interop.take(table, batch) for batch in batches)


def on_device(batches: Iterable[Batch], device: str) -> Iterator[Batch]:
    """`scaled` computes nothing. `prefetch` applies it as it copies, ahead of the model."""

    def normalised(batch: Batch) -> Batch:
        planes = batch["image"].transpose(0, 3, 1, 2)
        return batch | {"image": interop.scaled(planes, 1 / (255 * DEVIATION), -MEAN / DEVIATION)}

    with interop.transfer.prefetch(map(normalised, batches), "torch", device=device) as loader:
        yield from loader


def with_plain_torch(crops: Crops, batches: list[list[int]], device: str) -> Iterator[Batch]:
    for batch in batches:
        samples = [crops[index] for index in batch]
        for sample in samples:
            planes = torch.from_numpy(sample["image"].copy()).permute(2, 0, 1)
            sample["image"] = (planes / 255 - MEAN) / DEVIATION
        yield {
            key: value.to(device)
            for key, value in torch.utils.data.default_collate(samples).items()
        }


def load_model(weights: str, device: str) -> ResNet18:
    model = ResNet18().eval().to(device)
    if weights == "random":
        return model
    if not Path(weights).exists():
        from huggingface_hub import hf_hub_download

        weights = hf_hub_download(weights, "model.safetensors")
    with interop.checkpoint.open(weights) as checkpoint:
        interop.copy(model.state_dict(), checkpoint)
    return model


@torch.no_grad()
def compare(name: str, model: ResNet18, ours: Iterable[Batch], theirs: Iterable[Batch]) -> None:
    classes: list[int] = []
    for batch, reference in zip(ours, theirs, strict=True):
        # The two differ only in how they round: one multiplies and adds, and one divides twice.
        torch.testing.assert_close(batch, reference, rtol=0, atol=1e-6, check_stride=True)
        images = batch["image"]
        logits = model(images)
        torch.testing.assert_close(logits, model(reference["image"]), rtol=1e-2, atol=1e-2)
        classes += logits.argmax(1).tolist()
    print(f"{name}: {len(classes)} images, and their logits, agree with plain torch's")
    print(f"  the last batch was {images.dtype} {tuple(images.shape)} on {images.device}")
    print(f"  the first images' classes are {classes[:8]}")


def generate(path: Path, count: int, side: int) -> Path:
    """Stands in for a data set: blocks of colour under noise, with a margin to crop."""
    rng, blocks = np.random.default_rng(0), side // 16 + 2
    images = np.lib.format.open_memmap(path, "w+", np.uint8, (count, 16 * blocks, 16 * blocks, 3))
    for image in images:
        colours = rng.integers(0, 224, (blocks, blocks, 3), np.uint8).repeat(16, 0).repeat(16, 1)
        image[...] = colours + rng.integers(0, 32, image.shape, np.uint8)
    return path


def run(path: Path, options: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = load_model(options.weights, device)
    training, evaluation = (Crops(path, options.side, random=each) for each in (True, False))
    order, size = np.random.default_rng(0).permutation(len(training)).tolist(), options.batch_size
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    batches = batches[: options.batches]
    for name, crops, source in [
        ("stack", training, stacked(training, batches, options.workers)),
        ("take", evaluation, taken(evaluation, batches)),
    ]:
        compare(name, model, on_device(source, device), with_plain_torch(crops, batches, device))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a .npy file; by default, generated ones")
    parser.add_argument(
        "--weights",
        default="timm/resnet18.a1_in1k",
        help="a checkpoint's path, a model on the Hugging Face Hub, or 'random'",
    )
    parser.add_argument("--workers", type=positive, default=2)
    parser.add_argument("--batches", type=positive, default=4)
    parser.add_argument("--batch-size", type=positive, default=16)
    parser.add_argument("--side", type=positive, default=224, help="of a crop, in pixels")
    options = parser.parse_args()
    if options.images:
        shape, dtype = mapped(options.images).shape, mapped(options.images).dtype
        if dtype != np.uint8 or shape[3:] != (3,) or not shape[0] or min(shape[1:3]) < options.side:
            parser.error(
                f"--images needs uint8 of shape (count, height, width, 3), with sides of at least "
                f"{options.side}, not {dtype} of shape {shape}"
            )
        return run(options.images, options)
    with tempfile.TemporaryDirectory() as folder:
        count = options.batches * options.batch_size
        return run(generate(Path(folder, "images.npy"), count, options.side), options)


if __name__ == "__main__":
    main()
