"""The built-in and plug-in data sets, each loaded into the same plain form."""

import gzip
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data import embeddings
from fbcc.data.entries import list_entries
from fbcc.data.images.finding import find_images
from fbcc.data.images.layouts import FileClasses, infer_classes, list_subfolders
from fbcc.data.images.reading import read_images, to_pil_image
from fbcc.data.images.shape import Shape
from fbcc.data.images.unpacking import unpack_if_archive
from fbcc.data.inputs import InputShape, RowShape

log = logging.getLogger(__name__)

FASHION_CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


@dataclass(frozen=True)
class RawDataset:
    """A data set before it is cut into tasks."""

    inputs: np.ndarray | list[Path]
    """Pixels, rows, or files that are decoded only if the stream takes them."""
    labels: np.ndarray
    classes: list[str]
    is_test: np.ndarray
    shape: InputShape
    """The shape that the images are decoded to, unless `data.size` says otherwise."""


def load_digits(path: Path | None, cache: Path) -> RawDataset:
    from sklearn import datasets

    data = datasets.load_digits()
    images = (data.images[:, None] * (255 / 16)).round().astype(np.uint8)
    return RawDataset(images, data.target, list("0123456789"), np.zeros(len(images), bool), Shape(1, 8))


def load_fashion_mnist(path: Path | None, cache: Path) -> RawDataset:
    if path is None:
        path = Path(_download("FashionMNIST", cache).raw_folder)

    def read_idx(name: str, header_bytes: int) -> np.ndarray:
        files = sorted(path.rglob(f"{name}-idx?-ubyte*"))
        if not files:
            raise BadInput(f"{path} lacks Fashion-MNIST's {name} IDX file")
        try:
            content = gzip.decompress(files[0].read_bytes()) if files[0].suffix == ".gz" else files[0].read_bytes()
            dimensions = np.frombuffer(content, ">u4", count=header_bytes // 4)[1:]
            return np.frombuffer(content, np.uint8, offset=header_bytes).reshape(dimensions)
        except (OSError, EOFError, ValueError) as error:
            raise BadInput(f"{files[0]} is damaged: {error}") from error

    images = [read_idx(f"{split}-images", header_bytes=16)[:, None] for split in ("train", "t10k")]
    labels = [read_idx(f"{split}-labels", header_bytes=8) for split in ("train", "t10k")]
    return _from_train_and_test(images, labels, FASHION_CLASSES)


def load_cifar(class_count: int, path: Path | None, cache: Path) -> RawDataset:
    from torchvision import datasets

    dataset_class = getattr(datasets, f"CIFAR{class_count}")
    root = Path(_download(dataset_class.__name__, cache).root) if path is None else path
    batches = root if root.name == dataset_class.base_folder else root / dataset_class.base_folder
    if not batches.is_dir():
        dataset = load_class_folders(root, cache)
        if len(dataset.classes) != class_count:
            raise BadInput(f"CIFAR-{class_count} has {class_count} classes, but {root} has {len(dataset.classes)}")
        return dataset
    try:  # torchvision checks these pickles against the published checksums before it opens them.
        splits = [dataset_class(batches.parent, train=train) for train in (True, False)]
    except RuntimeError as error:
        raise BadInput(f"{batches} is not an intact copy of CIFAR-{class_count}") from error
    images = [split.data.transpose(0, 3, 1, 2) for split in splits]
    return _from_train_and_test(images, [np.array(split.targets) for split in splits], splits[0].classes)


def load_tiny_imagenet(path: Path | None, cache: Path) -> RawDataset:
    """Load Tiny-ImageNet as its archive lays it out. Its test images have no labels, so val/ is the test split."""
    if path is None:
        raise BadInput("Tiny-ImageNet is not downloaded for you: set data.path to tiny-imagenet-200 or its zip file")
    root = path
    while len(folders := list_subfolders(root)) == 1:  # An archive wraps its content in a folder or two.
        root = folders[0]
    annotations = root / "val" / "val_annotations.txt"
    if not annotations.is_file():
        raise BadInput(f"{path} is not in Tiny-ImageNet's layout: val/val_annotations.txt is missing")
    files = {file: (file.relative_to(root).parts[1], False) for file in find_images(root / "train")}
    for line in annotations.read_text().splitlines():
        if columns := line.split():
            files[root / "val" / "images" / columns[0]] = (columns[1], True)
    return _from_files(files, Shape(3, 64))


def load_class_folders(path: Path | None, cache: Path) -> RawDataset:
    """Load CLASS/..., or train/CLASS/... beside test/CLASS/... or val/CLASS/..., nested to any depth."""
    if path is None:
        raise BadInput("data.name=folder needs data.path")
    advice = "For unlabelled images give one folder per task: data.path=[FOLDER,...] data.clusters=K"
    dataset = _from_files(infer_classes(find_images(path), path, advice), Shape(3, 32))
    if len(dataset.classes) == 1:
        log.warning(
            "%s has only the class %r, so any clustering of it scores 100. %s", path, dataset.classes[0], advice
        )
    return dataset


def load_labelled_embeddings(path: Path | None) -> RawDataset:
    """Load an .npz file with `embeddings`, `labels`, and perhaps `is_test`."""
    arrays = embeddings.load(path) if path else {}
    if not hasattr(arrays, "files"):
        raise BadInput("data.name=embeddings needs an .npz file of `embeddings` and `labels`, or a list of .npy files")
    if missing := [name for name in ("embeddings", "labels") if name not in arrays]:
        raise BadInput(f"{path} lacks the array `{missing[0]}`. It has: {', '.join(arrays.files)}")
    with storage.errors_as_bad_input(Path(str(path)), "read"):  # Such as labels that only a pickle can hold.
        rows = embeddings.require_matrix(arrays["embeddings"], path)
        names = arrays["labels"].astype(str)
        is_test = np.asarray(arrays.get("is_test", np.zeros(len(rows))), bool)
    if not names.shape == is_test.shape == (len(rows),):
        raise BadInput(f"{path} must have one label, and any test flag, for each of its {len(rows)} embeddings")
    return RawDataset(rows, *_encode_labels(names.tolist()), is_test, RowShape(rows.shape[1]))


def load_unlabelled_tasks(paths: list[Path], cache: Path) -> RawDataset:
    """Load one unlabelled folder or .npy file for each task. Each of them stands as one class."""
    tasks = [list_entries(path if embeddings.is_npy_file(path) else unpack_if_archive(path, cache)) for path in paths]
    labels = np.repeat(range(len(tasks)), [len(entries) for entries in tasks])
    classes = [str(path) for path in paths]
    is_test = np.zeros(len(labels), bool)
    if not any(map(embeddings.is_npy_file, paths)):
        return RawDataset([file for files in tasks for file in files], labels, classes, is_test, Shape(3, 32))
    if not all(map(embeddings.is_npy_file, paths)) or len({rows.shape[1] for rows in tasks}) > 1:
        raise BadInput("if data.path lists embeddings, all its entries must be .npy files of one width")
    return RawDataset(np.concatenate(tasks), labels, classes, is_test, RowShape(tasks[0].shape[1]))


DATASETS: dict[str, Callable[[Path | None, Path], RawDataset]] = {
    "digits": load_digits,
    "fashion-mnist": load_fashion_mnist,
    "cifar10": partial(load_cifar, 10),
    "cifar100": partial(load_cifar, 100),
    "tiny-imagenet": load_tiny_imagenet,
    "folder": load_class_folders,
    "embeddings": lambda path, cache: load_labelled_embeddings(path),
}


def load_dataset(name: str, path: Path | None, cache: Path) -> RawDataset:
    if name == "embeddings" or (name in DATASETS and path and path.suffix.lower() == ".npz"):
        return load_labelled_embeddings(path)
    if name in DATASETS:
        return DATASETS[name](path and unpack_if_archive(path, cache), cache)
    return _load_plugin_dataset(name, path, cache)


def _load_plugin_dataset(name: str, path: Path | None, cache: Path) -> RawDataset:
    with plugins.blame_user_code(f"the data set {name} cannot be read"):
        images, labels, *test_flags = plugins.get_definitions("dataset")[name](path)
        entries = list_entries(images)
        names = np.asarray(labels).astype(str)
        is_test = np.asarray(test_flags[0], bool) if test_flags else np.zeros(len(entries), bool)
    if not names.shape == is_test.shape == (len(entries),):
        raise BadInput(
            f"the data set {name} must give one label, and any test flag, for each of its {len(entries)} images"
        )
    if all(isinstance(entry, Path) for entry in entries):
        return RawDataset(entries, *_encode_labels(names.tolist()), is_test, Shape(3, 32))
    first = to_pil_image(entries[0])
    shape = Shape(1 if first.mode == "L" else 3, min(first.size))
    _, pixels = read_images(entries, shape, cache)
    return RawDataset(pixels, *_encode_labels(names.tolist()), is_test, shape)


def _download(name: str, cache: Path) -> Any:
    from torchvision import datasets

    root = cache / "downloads"
    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / f"{name}.lock"):
            return getattr(datasets, name)(root, download=True)
    except (OSError, RuntimeError) as error:
        raise BadInput(f"could not download {name}; set data.path to a copy of it. {error}") from error


def _from_train_and_test(images: list[np.ndarray], labels: list[np.ndarray], classes: list[str]) -> RawDataset:
    is_test = np.repeat([False, True], [len(split) for split in labels])
    return RawDataset(np.concatenate(images), np.concatenate(labels), classes, is_test, Shape(*images[0].shape[1:3]))


def _from_files(files: FileClasses, shape: Shape) -> RawDataset:
    names, is_test = zip(*files.values(), strict=True)
    return RawDataset(list(files), *_encode_labels(names), np.array(is_test), shape)


def _encode_labels(names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return the label of each name, and the class that each label stands for."""
    # Classes named 0, 1, ... 10 are in label order only when sorted as numbers.
    classes = sorted(set(names), key=lambda name: (int(name) if name.isdecimal() else -1, name))
    label_by_name = {name: index for index, name in enumerate(classes)}
    return np.array([label_by_name[name] for name in names]), classes
