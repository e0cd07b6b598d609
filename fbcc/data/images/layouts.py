"""Reading classes and splits from the folders that images lie in: CLASS/..., or SPLIT/CLASS/..."""

import logging
import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many, some_of
from fbcc.data.images.finding import is_hidden

log = logging.getLogger(__name__)

TRAIN = re.compile(r"(^|[^a-z])train(ing)?(set|data)?($|[^a-z])")
TEST = re.compile(r"(^|[^a-z])(test(ing|s)?|val(id|idation)?|dev|eval(uation)?|holdout)(set|data)?($|[^a-z])")
MOST_PRINTED = 50


def by_class(files: list[Path], folder: Path, advice: str) -> dict[Path, tuple[str, bool]]:
    """Each file's class, and whether it belongs to a test split. Says what it took them to be."""
    if len({file.is_absolute() for file in files}) > 1:
        raise BadInput(f"to read classes from {folder}, its paths must be all relative or all absolute")
    root, tops = _inside_wrappers(files, folder), dict[str, list[Path]]()
    for file in files:
        tops.setdefault(file.relative_to(root).parts[0], []).append(file)

    splits = _splits(tops, root)
    if unknown := [root / name for name in tops if splits and name not in splits]:
        log.warning("Left out what is neither a training nor a test split: %s", some_of(unknown))
    found: dict[Path, tuple[str, bool]] = {}
    for top, is_test in splits.items() or [("", False)]:
        own = tops[top] if top else files
        found |= {
            file: (name, is_test) for file, name in _classes(own, _inside_wrappers(own, root / top), advice).items()
        }
    found = _spelled_as_in_training({file: found[file] for file in files if file in found})

    counts = Counter(name for name, _ in found.values())
    listing = ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())[:MOST_PRINTED])
    layout = " and ".join(f"{root / top}/CLASS for {'testing' if test else 'training'}" for top, test in splits.items())
    log.info(
        "Layout: %s. %s: %s%s",
        layout or root / "CLASS",
        so_many(len(counts), "class"),
        listing,
        ", ..." * (len(counts) > MOST_PRINTED),
    )
    return found


def _inside_wrappers(files: list[Path], folder: Path) -> Path:
    """Archives wrap their content in a folder or two. Step into those, but not into a lone class."""
    shared = type(files[0])(os.path.commonpath([file.parent for file in files]))
    if shared != folder and all(file.parent == shared for file in files):
        return shared.parent
    return shared


def _splits(tops: dict[str, list[Path]], root: Path) -> dict[str, bool]:
    """Whether each is for testing. A class may be called train or test tube, so names alone do not decide."""
    named = {
        top: not TRAIN.search(top.lower()) for top in tops if TRAIN.search(top.lower()) or TEST.search(top.lower())
    }
    inner = {
        top: {file.parent.name for file in files if len(file.relative_to(root).parts) > 2}
        for top, files in tops.items()
    }
    if len(named) == len(tops) > 1 or (len(named) > 1 and any(inner[top] for top in named)):
        return named
    for top in named:
        if twins := [other for other in tops if other != top and inner[top] and inner[other] == inner[top]]:
            if len(twins) == len(tops) - 1 and len(tops) > 3:
                break  # Every class is divided in the same way.
            raise BadInput(
                f"cannot tell whether {root / twins[0]} is for training or testing. Rename it to train or test"
            )
    return {}


def _classes(files: list[Path], root: Path, advice: str) -> dict[Path, str]:
    if loose := [file for file in files if file.parent == root]:
        raise BadInput(f"{loose[0]} is in no class folder. {advice}")
    names = {file: file.relative_to(root).parts[0] for file in files}
    folders = (
        sorted(each for each in root.iterdir() if each.is_dir() and not is_hidden(each.name)) if root.is_dir() else []
    )
    if len(used := set(names.values())) > 1 and (empty := [each for each in folders if each.name not in used]):
        log.warning("Left out %s without images: %s", so_many(len(empty), "class folder"), some_of(empty))
    return {file: unicodedata.normalize("NFC", name) for file, name in names.items()}  # macOS stores accents apart.


def _spelled_as_in_training(found: dict[Path, tuple[str, bool]]) -> dict[Path, tuple[str, bool]]:
    """Within a split, A and a may be two classes. Between splits, a system may have changed the case."""
    if not (trained := {name for name, is_test in found.values() if not is_test}):
        return found
    spelling = {}
    for name, example in {name: file for file, (name, _) in found.items()}.items():
        alike = [name] if name in trained else [each for each in trained if _plain(each) == _plain(name)]
        if len(alike) != 1:
            raise BadInput(
                f"{example.parent} is in a test split, but the training split has no class {name!r}. "
                "Sort its images into class folders, or move it away"
            )
        spelling[name] = alike[0]
    return {file: (spelling[name], is_test) for file, (name, is_test) in found.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", name.casefold()).strip()
