"""The labelled data sets, each read into the same plain form."""

import gzip
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data import embeddings
from fbcc.data.entries import listed
from fbcc.data.images.finding import find_images, is_hidden
from fbcc.data.images.layouts import by_class
from fbcc.data.images.reading import all_images, as_pil
from fbcc.data.images.shape import Shape
from fbcc.data.images.unpacking import unpacked
from fbcc.data.inputs import InputShape, RowShape

log = logging.getLogger(__name__)

FASHION_CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


@dataclass(frozen=True)
class Source:
    inputs: np.ndarray | list[Path]
    """Pixels, rows, or files that are decoded only if the stream takes them."""
    labels: np.ndarray
    classes: list[str]
    is_test: np.ndarray
    shape: InputShape
    """What the images are decoded to unless `data.size` says otherwise."""


def digits(path: Path | None, cache: Path) -> Source:
    from sklearn.datasets import load_digits

    data = load_digits()
    images = (data.images[:, None] * (255 / 16)).round().astype(np.uint8)
    return Source(images, data.target, list("0123456789"), np.zeros(len(images), bool), Shape(1, 8))


def fashion_mnist(path: Path | None, cache: Path) -> Source:
    if path is None:
        path = Path(_download("FashionMNIST", cache).raw_folder)

    def idx(name: str, header: int) -> np.ndarray:
        files = sorted(path.rglob(f"{name}-idx?-ubyte*"))
        if not files:
            raise BadInput(f"{path} lacks Fashion-MNIST's {name} IDX file")
        try:
            content = gzip.decompress(files[0].read_bytes()) if files[0].suffix == ".gz" else files[0].read_bytes()
            sides = np.frombuffer(content, ">u4", count=header // 4)[1:]
            return np.frombuffer(content, np.uint8, offset=header).reshape(sides)
        except (OSError, EOFError, ValueError) as error:
            raise BadInput(f"{files[0]} is damaged: {error}") from error

    images = [idx(f"{part}-images", header=16)[:, None] for part in ("train", "t10k")]
    labels = [idx(f"{part}-labels", header=8) for part in ("train", "t10k")]
    return _train_and_test(images, labels, FASHION_CLASSES)


def cifar(classes: int) -> Callable[[Path | None, Path], Source]:
    def load(path: Path | None, cache: Path) -> Source:
        from torchvision import datasets

        dataset = getattr(datasets, f"CIFAR{classes}")
        root = Path(_download(dataset.__name__, cache).root) if path is None else path
        batches = root if root.name == dataset.base_folder else root / dataset.base_folder
        if not batches.is_dir():
            source = class_folders(root, cache)
            if len(source.classes) != classes:
                raise BadInput(f"CIFAR-{classes} has {classes} classes, but {root} has {len(source.classes)}")
            return source
        try:  # torchvision checks these pickles against the published checksums before it opens them.
            parts = [dataset(batches.parent, train=train) for train in (True, False)]
        except RuntimeError as error:
            raise BadInput(f"{batches} is not an intact copy of CIFAR-{classes}") from error
        images = [part.data.transpose(0, 3, 1, 2) for part in parts]
        return _train_and_test(images, [np.array(part.targets) for part in parts], parts[0].classes)

    return load


def tiny_imagenet(path: Path | None, cache: Path) -> Source:
    """The archive's layout. Its test images have no labels, so val/ serves as the test split."""
    if path is None:
        raise BadInput("Tiny-ImageNet is not downloaded for you: set data.path to tiny-imagenet-200 or its zip file")
    root = _inside_wrappers(path)
    annotations = root / "val" / "val_annotations.txt"
    if not annotations.is_file():
        raise BadInput(f"{path} is not in Tiny-ImageNet's layout: val/val_annotations.txt is missing")
    files = {file: (file.relative_to(root).parts[1], False) for file in find_images(root / "train")}
    for line in filter(None, map(str.split, annotations.read_text().splitlines())):
        files[root / "val" / "images" / line[0]] = (line[1], True)
    return _from_files(files, Shape(3, 64))


def class_folders(path: Path | None, cache: Path) -> Source:
    """CLASS/..., or train/CLASS/... beside test/CLASS/... or val/CLASS/..., nested to any depth."""
    if path is None:
        raise BadInput("data.name=folder needs data.path")
    advice = "For unlabelled images give one folder per task: data.path=[FOLDER,...] data.clusters=K"
    source = _from_files(by_class(find_images(path), path, advice), Shape(3, 32))
    if len(source.classes) == 1:
        log.warning("%s has only the class %r, so any clustering of it scores 100. %s", path, source.classes[0], advice)
    return source


def labelled_embeddings(path: Path | None) -> Source:
    """An .npz file with `embeddings`, `labels`, and perhaps `is_test`."""
    arrays = embeddings.load(path) if path else {}
    if not hasattr(arrays, "files"):
        raise BadInput("data.name=embeddings needs an .npz file of `embeddings` and `labels`, or a list of .npy files")
    if missing := [name for name in ("embeddings", "labels") if name not in arrays]:
        raise BadInput(f"{path} lacks the array `{missing[0]}`. It has: {', '.join(arrays.files)}")
    with storage.refusing_errors(Path(str(path)), "read"):  # Such as labels that only a pickle can hold.
        rows, names = embeddings.as_table(arrays["embeddings"], path), arrays["labels"].astype(str)
        is_test = np.asarray(arrays.get("is_test", np.zeros(len(rows))), bool)
    if not names.shape == is_test.shape == (len(rows),):
        raise BadInput(f"{path} must have one label, and any test flag, for each of its {len(rows)} embeddings")
    return Source(rows, *_numbered(names.tolist()), is_test, RowShape(rows.shape[1]))


def one_task_each(paths: list[Path], cache: Path) -> Source:
    """Unlabelled folders or .npy files. Each stands as one class."""
    entries = [listed(path if embeddings.is_file(path) else unpacked(path, cache)) for path in paths]
    task = np.repeat(range(len(paths)), list(map(len, entries)))
    everything = [entry for of_task in entries for entry in of_task]
    about = task, list(map(str, paths)), np.zeros(len(task), bool)
    if not any(map(embeddings.is_file, paths)):
        return Source(everything, *about, Shape(3, 32))
    if not all(map(embeddings.is_file, paths)) or len({rows.shape[1] for rows in entries}) > 1:
        raise BadInput("if data.path lists embeddings, all its entries must be .npy files of one width")
    return Source(np.concatenate(entries), *about, RowShape(entries[0].shape[1]))


SOURCES: dict[str, Callable[[Path | None, Path], Source]] = {
    "digits": digits,
    "fashion-mnist": fashion_mnist,
    "cifar10": cifar(10),
    "cifar100": cifar(100),
    "tiny-imagenet": tiny_imagenet,
    "folder": class_folders,
    "embeddings": lambda path, cache: labelled_embeddings(path),
}


def read_source(name: str, path: Path | None, cache: Path) -> Source:
    if name == "embeddings" or (name in SOURCES and path and path.suffix.lower() == ".npz"):
        return labelled_embeddings(path)
    if name in SOURCES:
        return SOURCES[name](path and unpacked(path, cache), cache)
    with plugins.blamed(f"the data set {name} cannot be read"):
        images, labels, *split = plugins.named("dataset")[name](path)
        entries, names = listed(images), np.asarray(labels).astype(str)
        is_test = np.asarray(split[0], bool) if split else np.zeros(len(entries), bool)
    if not names.shape == is_test.shape == (len(entries),):
        raise BadInput(
            f"the data set {name} must give one label, and any test flag, for each of its {len(entries)} images"
        )
    if all(isinstance(entry, Path) for entry in entries):
        return Source(entries, *_numbered(names.tolist()), is_test, Shape(3, 32))
    first = as_pil(entries[0])
    shape = Shape(1 if first.mode == "L" else 3, min(first.size))
    _, pixels = all_images(entries, shape, cache)
    return Source(pixels, *_numbered(names.tolist()), is_test, shape)


def _inside_wrappers(root: Path) -> Path:
    while len(folders := [each for each in root.iterdir() if each.is_dir() and not is_hidden(each.name)]) == 1:
        root = folders[0]
    return root


def _download(name: str, cache: Path) -> Any:
    from torchvision import datasets

    root = cache / "downloads"
    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / f"{name}.lock"):
            return getattr(datasets, name)(root, download=True)
    except (OSError, RuntimeError) as error:
        raise BadInput(f"could not download {name}; set data.path to a copy of it. {error}") from error


def _train_and_test(images: list[np.ndarray], labels: list[np.ndarray], classes: list[str]) -> Source:
    is_test = np.repeat([False, True], [len(part) for part in labels])
    return Source(np.concatenate(images), np.concatenate(labels), classes, is_test, Shape(*images[0].shape[1:3]))


def _from_files(files: dict[Path, tuple[str, bool]], shape: Shape) -> Source:
    names, is_test = zip(*files.values(), strict=True)
    return Source(list(files), *_numbered(names), np.array(is_test), shape)


def _numbered(names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    # Classes named 0, 1, ... 10 are in label order only when sorted as numbers.
    classes = sorted(set(names), key=lambda name: (int(name) if name.isdecimal() else -1, name))
    label = {name: index for index, name in enumerate(classes)}
    return np.array([label[name] for name in names]), classes
