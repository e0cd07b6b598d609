"""`fbcc train`."""

import logging
from contextlib import nullcontext

from fbcc import runs, settings
from fbcc.cli.console import Output, percent, table
from fbcc.cli.progress import progress
from fbcc.config import make_config, preset_settings
from fbcc.training.results import LISTS
from fbcc.workspace import Workspace, new_name

log = logging.getLogger(__name__)


def run(preset: str, words: list[str], place: str, output: Output) -> None:
    workspace = Workspace.at(place)
    config = make_config(preset_settings(preset), settings.read_words(words))
    name = config.name or new_name(config.data.name)
    config = config.model_copy(update={"name": name})
    stream = config.load_stream(workspace.cache)
    runs.check(config, stream)

    run = runs.Run(config, workspace.run(name), runs.store_for(config, workspace))
    workspace.prepare()
    if run.folder.exists():
        run.claim(stream)
    sizes = {number: len(task.images) for number, task in enumerate(stream.tasks, 1)}
    with (
        nullcontext(runs.IDLE)
        if run.finished
        else runs.placed(config.scale, workspace, run.store, alone=True) as placement
    ):
        log.info(
            "Run %s: %d tasks, %s images. To resume it, add name=%s", name, len(sizes), f"{sum(sizes.values()):,}", name
        )
        with progress(config.train, sizes) as show:
            result = run.execute(stream, placement, show)
    for warning in result["warnings"]:
        log.warning(warning)
    output.result(result, describe(result))


def describe(result: runs.Result) -> str:
    scores, parts = result["scores"], []
    for protocol in [name for name in ("class_il", "task_il", "known", "global") if name in scores][:2] or list(scores)[
        :1
    ]:
        matrix = [*scores[protocol]["matrix"][:-1], scores[protocol]["by_task"]]
        header = [f"{protocol}, %", *(f"task {task}" for task in range(1, len(matrix[-1]) + 1))]
        parts.append(table([header, *([f"after task {len(row)}", *map(percent, row)] for row in matrix)]))
    names = list(dict.fromkeys(name for score in scores.values() for name in score if name not in LISTS))
    rows = [[protocol, *(percent(score.get(name)) for name in names)] for protocol, score in scores.items()]
    parts.append(table([["%", *names], *rows]))
    kept = f"{result['parameters']['total']:,} parameters and {result['stored']['images']:,} images"
    parts.append(f"Keeps {kept} in {result['stored']['bytes'] / 1e6:,.1f} MB. Took {result['seconds']:.0f} s.")
    parts.append(f"Model: {result['model']}")
    return "\n\n".join(parts)
