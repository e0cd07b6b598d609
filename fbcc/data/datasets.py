"""The built-in and plug-in data sets, each loaded into the same plain form."""

import gzip
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.config import plugins
from fbcc.data import embeddings
from fbcc.data.columns import MISSING, encode, read_labels, read_splits, read_tasks
from fbcc.data.entries import list_entries
from fbcc.data.files import READERS, Columns, is_data_file, read_data_file
from fbcc.data.given_views import GivenViews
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
    """Each image's index among the `classes`, or `columns.MISSING`."""
    classes: list[str]
    is_test: np.ndarray
    shape: InputShape
    """The shape that the images are decoded to, unless `data.size` says otherwise."""
    tasks: np.ndarray | None = None
    """Each image's task, counted from 0, if the data says."""
    rows: np.ndarray | None = None
    """Each image's row in its own file, if that is not its index here."""
    views: tuple[GivenViews, ...] = ()
    """The views in each of its files, if it holds features."""

    def select(self, mask: np.ndarray) -> "RawDataset":
        """Return only some rows of an array."""
        rows = np.arange(len(mask)) if self.rows is None else self.rows
        tasks = None if self.tasks is None else self.tasks[mask]
        kept = np.asarray(self.inputs)[mask], self.labels[mask], self.classes, self.is_test[mask]
        return RawDataset(*kept, self.shape, tasks, rows[mask], self.views)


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
    return _from_files(infer_classes(find_images(path), path, advice), Shape(3, 32))


def load_embeddings(path: Path | None, cache: Path) -> RawDataset:
    raise BadInput(f"data.name=embeddings needs data.path to be a file that ends in {', '.join(READERS)}")


def load_unlabelled_tasks(name: str, paths: list[Path], cache: Path) -> RawDataset:
    """Load one task from each folder or file, or the tasks that a lone file names. Any labels are left out."""
    parts = [_load_unlabelled(name, path, cache) for path in paths] or [load_dataset(name, None, cache)]
    first, *others = parts
    if any(part.shape != first.shape or type(part.inputs) is not type(first.inputs) for part in others):
        raise BadInput("the entries of data.path must be all images, or all embeddings of one width")
    sizes = [len(part.labels) for part in parts]
    tasks = np.repeat(range(len(parts)), sizes) if others or first.tasks is None else first.tasks
    inputs: Any = [part.inputs for part in parts]
    inputs = list(chain(*inputs)) if isinstance(first.inputs, list) else np.concatenate(inputs)
    is_test, rows = np.concatenate([part.is_test for part in parts]), np.concatenate(list(map(np.arange, sizes)))
    views = tuple(given for part in parts for given in part.views)
    return RawDataset(inputs, np.full(len(tasks), MISSING), [], is_test, first.shape, tasks, rows, views)


def _load_unlabelled(name: str, path: Path, cache: Path) -> RawDataset:
    if name not in DATASETS or is_data_file(path):
        return load_dataset(name, path, cache)
    return _from_columns(Columns(find_images(unpack_if_archive(path, cache))), str(path), cache)


DATASETS: dict[str, Callable[[Path | None, Path], RawDataset]] = {
    "digits": load_digits,
    "fashion-mnist": load_fashion_mnist,
    "cifar10": partial(load_cifar, 10),
    "cifar100": partial(load_cifar, 100),
    "tiny-imagenet": load_tiny_imagenet,
    "folder": load_class_folders,
    "embeddings": load_embeddings,
}


def load_dataset(name: str, path: Path | None, cache: Path) -> RawDataset:
    if name not in DATASETS:
        with plugins.blame_user_code(f"the data set {name} cannot be read"):
            inputs, *others = plugins.get_definitions("dataset")[name](path)
            return _from_columns(Columns(list_entries(inputs), *others), f"the data set {name}", cache)
    if path and is_data_file(path):
        return _from_columns(read_data_file(path), str(path), cache)
    return DATASETS[name](path and unpack_if_archive(path, cache), cache)


def _from_columns(given: Columns, source: str, cache: Path) -> RawDataset:
    """Check and encode what a file or a plug-in gave."""
    inputs, shape = _read_inputs(given.inputs, source, cache)
    count = len(inputs)
    names = [None] * count if given.labels is None else read_labels(given.labels, count, f"`labels` of {source}")
    is_test = (
        np.zeros(count, bool) if given.split is None else read_splits(given.split, count, f"the split of {source}")
    )
    tasks = None
    if given.tasks is not None:
        tasks, task_names = encode(read_tasks(given.tasks, count, f"`task` of {source}"), naturally=True)
        log.info("`task` names %s: %s", format_count(len(task_names), "task"), abbreviate_list(task_names))
    views = (GivenViews(source, given.views, (count, shape.width)),) if isinstance(shape, RowShape) else ()
    return RawDataset(inputs, *encode(names), is_test, shape, tasks, views=views)


def _read_inputs(entries: Any, source: str, cache: Path) -> tuple[np.ndarray | list[Path], InputShape]:
    if isinstance(entries, list) and all(isinstance(entry, Path) for entry in entries):
        return entries, Shape(3, 32)
    if not (isinstance(entries, list) or (isinstance(entries, np.ndarray) and entries.ndim and entries.size)):
        raise BadInput(f"{source} holds no images and no features")
    if np.ndim(entries[0]) < 2 and not isinstance(entries[0], Image.Image):
        rows = embeddings.require_matrix(np.asarray(entries), source)
        return rows, RowShape(rows.shape[1])
    try:
        first = to_pil_image(entries[0])
    except BadInput as error:
        raise BadInput(
            f"{source} has the shape {np.shape(entries[0])} for each image. As features, pool that to one row. "
            f"As an image: {error}"
        ) from error
    shape = Shape(1 if first.mode == "L" else 3, min(first.size))
    return read_images(list(entries), shape, cache)[1], shape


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
    return RawDataset(list(files), *encode(names), np.array(is_test), shape)
