"""Taking over a folder that an earlier release filled with `--sort-into`, before sorts kept a manifest."""

from collections.abc import Callable, Collection
from pathlib import Path

from fbcc.basics.errors import BadInput


def infer_manifest(
    target: Path,
    inputs: set[Path],
    find_original: Callable[[Path], Path | None],
    plan_destinations: Callable[[Collection[Path]], Collection[Path]],
    *,
    copy: bool,
) -> dict[Path, Path]:
    """Return the links and copies of the `inputs` in `target`, each with its original.

    Only what the present sort would make can pass for an earlier release's work, so any other is refused.
    `plan_destinations` says where the present sort would put its files, if the paths given to it were free.
    """
    candidates = {path: find_original(path) for path in set(target.glob("*/*")) - inputs}
    originals = {path: original for path, original in candidates.items() if original}
    expected = plan_destinations(originals)
    if misplaced := [path for path in originals if path not in expected or path.is_symlink() == copy]:
        raise BadInput(
            f"{min(misplaced)} is one of these images, and fbcc has no record of putting it there. "
            "It would end up in two places, so sort into another folder"
        )
    return originals
