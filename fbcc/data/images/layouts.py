"""Reading classes and splits from the folders that images lie in: CLASS/..., or SPLIT/CLASS/..."""

import logging
import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.data.images.finding import is_hidden

log = logging.getLogger(__name__)

TRAIN_NAME = re.compile(r"(^|[^a-z])train(ing)?(set|data)?($|[^a-z])")
TEST_NAME = re.compile(r"(^|[^a-z])(test(ing|s)?|val(id|idation)?|dev|eval(uation)?|holdout)(set|data)?($|[^a-z])")
MAX_CLASSES_LOGGED = 50

FileClasses = dict[Path, tuple[str, bool]]
"""Each file's class, and whether the file belongs to a test split."""


def infer_classes(files: list[Path], folder: Path, advice: str) -> FileClasses:
    """Infer each file's class and split from its path, and log the layout. `advice` ends a loose file's refusal."""
    if len({file.is_absolute() for file in files}) > 1:
        raise BadInput(f"to read classes from {folder}, its paths must be all relative or all absolute")
    root = _skip_wrapper_folders(files, folder)
    files_by_folder: dict[str, list[Path]] = {}
    for file in files:
        files_by_folder.setdefault(file.relative_to(root).parts[0], []).append(file)

    splits = _find_splits(files_by_folder, root)
    if unknown := [root / name for name in files_by_folder if splits and name not in splits]:
        log.warning("Left out what is neither a training nor a test split: %s", abbreviate_list(unknown))
    classes: FileClasses = {}
    for split, is_test in splits.items() or [("", False)]:
        split_files = files_by_folder[split] if split else files
        names = _read_class_names(split_files, _skip_wrapper_folders(split_files, root / split), advice)
        classes |= {file: (name, is_test) for file, name in names.items()}
    classes = _use_training_spelling({file: classes[file] for file in files if file in classes})
    _log_layout(root, splits, classes)
    return classes


def list_subfolders(root: Path) -> list[Path]:
    """Return the folders in `root` that are not hidden."""
    return sorted(path for path in root.iterdir() if path.is_dir() and not is_hidden(path.name))


def _skip_wrapper_folders(files: list[Path], folder: Path) -> Path:
    """Step into the folder or two in which an archive wraps its content, but not into a lone class."""
    common = type(files[0])(os.path.commonpath([file.parent for file in files]))
    if common != folder and all(file.parent == common for file in files):
        return common.parent
    return common


def _find_splits(files_by_folder: dict[str, list[Path]], root: Path) -> dict[str, bool]:
    """Return the top folders that are splits, each with whether it is for testing.

    A class may be called train or test tube, so names alone do not decide.
    """
    folders = list(files_by_folder)
    candidates = {
        folder: not TRAIN_NAME.search(folder.lower())
        for folder in folders
        if TRAIN_NAME.search(folder.lower()) or TEST_NAME.search(folder.lower())
    }
    subfolders = {
        folder: {file.parent.name for file in files if len(file.relative_to(root).parts) > 2}
        for folder, files in files_by_folder.items()
    }
    if len(candidates) > 1 and (len(candidates) == len(folders) or any(subfolders[name] for name in candidates)):
        return candidates
    for candidate in candidates:
        twins = [other for other in folders if other != candidate and subfolders[other] == subfolders[candidate]]
        if twins and subfolders[candidate]:
            if len(twins) == len(folders) - 1 and len(folders) > 3:
                break  # Every class is divided in the same way.
            raise BadInput(
                f"cannot tell whether {root / twins[0]} is for training or testing. Rename it to train or test"
            )
    return {}


def _read_class_names(files: list[Path], root: Path, advice: str) -> dict[Path, str]:
    if loose := [file for file in files if file.parent == root]:
        raise BadInput(f"{loose[0]} is in no class folder. {advice}")
    names = {file: file.relative_to(root).parts[0] for file in files}
    used = set(names.values())
    empty = [folder for folder in list_subfolders(root) if folder.name not in used] if root.is_dir() else []
    if empty and len(used) > 1:
        log.warning("Left out %s without images: %s", format_count(len(empty), "class folder"), abbreviate_list(empty))
    return {file: unicodedata.normalize("NFC", name) for file, name in names.items()}  # macOS stores accents apart.


def _use_training_spelling(classes: FileClasses) -> FileClasses:
    """Spell each class as the training split does.

    Within a split, A and a may be two classes. Between splits, a system may have changed the case.
    """
    training_names = {name for name, is_test in classes.values() if not is_test}
    if not training_names:
        return classes
    examples = {name: file for file, (name, _) in classes.items()}
    spelling = {name: name for name in training_names}
    for name, example in examples.items():
        if name in training_names:
            continue
        matches = [other for other in training_names if _normalise_name(other) == _normalise_name(name)]
        if len(matches) != 1:
            raise BadInput(
                f"{example.parent} is in a test split, but the training split has no class {name!r}. "
                "Sort its images into class folders, or move it away"
            )
        spelling[name] = matches[0]
    return {file: (spelling[name], is_test) for file, (name, is_test) in classes.items()}


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", name.casefold()).strip()


def _log_layout(root: Path, splits: dict[str, bool], classes: FileClasses) -> None:
    counts = Counter(name for name, _ in classes.values())
    listing = ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())[:MAX_CLASSES_LOGGED])
    if len(counts) > MAX_CLASSES_LOGGED:
        listing += ", ..."
    layout = " and ".join(
        f"{root / split}/CLASS for {'testing' if is_test else 'training'}" for split, is_test in splits.items()
    )
    log.info("Layout: %s. %s: %s", layout or root / "CLASS", format_count(len(counts), "class"), listing)
