"""`fbcc train`."""

import logging
from contextlib import nullcontext

from fbcc import runs, settings
from fbcc.cli.console import Output, percent, table
from fbcc.cli.progress import progress
from fbcc.config import make_config, preset_settings
from fbcc.data.stream import load_stream
from fbcc.workspace import Workspace, new_name

log = logging.getLogger(__name__)


def run(preset: str, words: list[str], place: str, output: Output) -> None:
    workspace = Workspace.at(place)
    config = make_config(preset_settings(preset) | settings.read_words(words))
    name = config.name or new_name(config.data.name)
    config = config.model_copy(update={"name": name})
    stream = load_stream(config.data, workspace.cache)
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
    for protocol in [name for name in ("known", "global") if name in scores] or list(scores)[:1]:
        matrix = scores[protocol]["matrix"]
        header = [f"{protocol}, %", *(f"task {task}" for task in range(1, len(matrix) + 1))]
        parts.append(table([header, *([f"after task {n}", *map(percent, row)] for n, row in enumerate(matrix, 1))]))
    names = list(dict.fromkeys(name for score in scores.values() for name in score if name != "matrix"))
    rows = [[protocol, *(percent(score.get(name)) for name in names)] for protocol, score in scores.items()]
    parts.append(table([["%", *names], *rows]))
    parts.append(f"{result['parameters']['total']:,} parameters, {result['seconds']:.0f} s\nModel: {result['model']}")
    return "\n\n".join(parts)
