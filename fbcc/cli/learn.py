"""`fbcc learn`."""

from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.cli.console import Output, table
from fbcc.config.keys import Flat
from fbcc.data import embeddings
from fbcc.data.cutting import require_enough_images
from fbcc.data.entries import listed_together
from fbcc.data.stream import Recurrence
from fbcc.photos import gallery
from fbcc.photos.learning import settings
from fbcc.photos.learning.learn import Lesson
from fbcc.photos.learning.stored import learn_into
from fbcc.storage import outputs
from fbcc.storage.workspace import Workspace

MOST_MOVES_SHOWN = 5


def run(
    folder: Path,
    sources: list[Path],
    wanted: str | None,
    new_kinds: int | None,
    preset: str | None,
    overrides: Flat,
    page: Path | None,
    workspace: Workspace,
    remember: bool,
    output: Output,
) -> None:
    source, count = sources[0], _count(wanted)
    if count and new_kinds is not None:
        raise BadInput("give --clusters K if all kinds are new, or --new K if some may be known, but not both")
    if page and embeddings.is_file(source):
        raise BadInput("a gallery needs images, and these are embeddings")
    settings.load_plugins(preset, overrides)
    entries = listed_together(sources)
    if count or new_kinds:
        require_enough_images(len(entries), count or new_kinds or 0, source)
    outputs.require_safe([page], folder, sources)

    lesson = Lesson(entries, source, count or Recurrence(new_kinds), workspace, preset, overrides, remember=remember)
    document = learn_into(folder, lesson, page, gallery.title_for(sources))
    output.result(document, _describe(document))


def _count(wanted: str | None) -> int | None:
    if wanted in (None, "auto"):
        return None
    if not (wanted.isdecimal() and int(wanted)):
        raise BadInput(f"--clusters must be a positive whole number or auto, not {wanted!r}")
    return int(wanted)


def _moves(moves: list[dict[str, Any]]) -> str:
    largest = sorted(moves, key=lambda move: -move["images"])[:MOST_MOVES_SHOWN]
    told = [
        f"{move['images']} from {move['from']} to {'none' if move['to'] is None else move['to']}" for move in largest
    ]
    more = ", and others" if len(moves) > len(told) else ""
    moved = sum(move["images"] for move in moves)
    return f"Regrouping moved {so_many(moved, 'earlier image')}: {', '.join(told)}{more}."


def _describe(done: dict[str, Any]) -> str:
    if done["already_learned"]:
        return f"{done['model']} is unchanged."
    new = zip(done.get("classes", done["clusters"]), done["sizes"], strict=True)
    rows = [(cluster["name"] or cluster["cluster"], "joined", cluster["images"]) for cluster in done["joined"]]
    rows += [(name, "new", size) for name, size in new]
    heading = ("class" if "classes" in done else "cluster", "", "images")
    lines = [f"Task {done['task']} added to {done['model']}", table([heading, *rows])]
    if done["moved"]:
        lines.append(_moves(done["moved"]))
    if done["too_rare"]:
        lines.append(f"Kinds that are still too rare to place account for {so_many(done['too_rare'], 'image')}.")
    lines.append(f"The model has {so_many(done['all_clusters'], 'cluster')}, {len(done['clusters'])} of them new.")
    return "\n".join(lines)
