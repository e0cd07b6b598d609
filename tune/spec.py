"""A search as its file and the command line describe it, checked before anything starts."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt
from pydantic.fields import FieldInfo

from fbcc import runs, settings
from fbcc.config import METHOD_DEFAULTS, Config, layered, make_config, preset_settings
from fbcc.data.stream import Stream
from fbcc.errors import BadInput
from fbcc.parallel import Streams
from fbcc.settings import Flat, Section
from fbcc.training import results
from fbcc.workspace import new_name
from tune import space as spaces

SEARCHES = Path(__file__).parent / "searches"
STUDENTS = "method.students"


class PruneSettings(Section):
    enabled: bool = True
    """Stop weak trials early with ASHA. Off with several objectives, where weak on one may be best on another."""
    first_task: PositiveInt = 2
    """The first task after which a trial can be stopped."""
    factor: int = Field(2, ge=2)
    """One trial in this many goes on at each comparison, and comparisons are this many times further apart."""


class SelectSettings(Section):
    top: PositiveInt = 3
    """How many of the best trials are rerun beside the base preset."""
    seeds: PositiveInt = 5
    """Fresh seeds for each rerun. A verdict needs at least 2."""


class SearchSettings(Section):
    base: str = "digits"
    """The preset or file that trials vary."""
    trials: int = Field(20, ge=1, le=10_000)
    """Trials in all, the base preset's included. Raise it to extend a finished search."""
    objective: str | list[str] | None = None
    """A metric or several; the first decides. Default: `class_il`, else `global`, else `label_free`."""
    prune: PruneSettings = PruneSettings()
    select: SelectSettings = SelectSettings()


@dataclass(frozen=True)
class Search:
    name: str
    settings: SearchSettings
    written: Flat
    """The base as presets and overrides gave it, with the defaults of other methods still at hand."""
    base: Config
    space: spaces.Space
    objectives: list[str]
    limits: dict[str, float]
    """The most parameters allowed, by metric name."""
    tasks: int

    @property
    def experiment(self) -> str:
        return self.base.tracking.experiment or self.name

    def config(self, chosen: Flat) -> Config:
        return make_config(self.written, chosen)

    def for_selection(self, chosen: Flat, name: str, seed: int) -> Config:
        """With a holdout, half of it is reserved, so that the winner's score is not the one it was chosen on."""
        config = self.config(chosen)
        reserve = (config.data.reserve or 0.5) if config.data.holdout else 0
        return self.config(chosen | {"name": name, "seed": seed, "data.reserve": reserve})

    def over_limit(self, config: Config, stream: Stream) -> str | None:
        counts = {f"parameters/{part}": count for part, count in runs.check(config, stream).items()}
        over = [name for name, limit in self.limits.items() if counts.get(name, 0) > limit]
        return f"{over[0]} is {counts[over[0]]:,}, over the limit of {self.limits[over[0]]:,.0f}" if over else None

    @property
    def rungs(self) -> list[int]:
        """The tasks after which ASHA compares trials.

        M first matters in task M + 1. Between the smallest and largest M searched, it has shown for some trials and
        not for others, so no comparison is made there.
        """
        prune, searched = self.settings.prune, self.space.dimensions
        is_score = results.is_score(self.objectives[0]) and not results.ONE_TASK.search(self.objectives[0])
        if (
            not prune.enabled
            or len(self.objectives) > 1
            or not is_score
            or searched.keys() & {"data.tasks", "method.name"}
        ):
            return []
        counts = [*searched[STUDENTS].values, self.base.flat()[STUDENTS]] if STUDENTS in searched else [0]
        steps = (prune.first_task * prune.factor**power for power in range(self.tasks))
        return [task for task in steps if task < self.tasks and not min(counts) < task <= max(counts)]

    def identity(self) -> dict[str, Any]:
        """What a resumed search must share."""
        space = {f"space.{key}": asdict(dimension) for key, dimension in self.space.dimensions.items()}
        plan = {"objective": self.objectives, "limits": self.limits, "space": list(self.space.dimensions)}
        return self.base.outcome_settings() | plan | space


def load(source: str, words: list[str], streams: Streams) -> Search:
    path = settings.locate(source, SEARCHES, "search")
    written, overrides = settings.read_file(path), settings.read_words(words)
    space = spaces.entries(written.pop("space", {}))
    space |= {key.removeprefix("space."): overrides.pop(key) for key in list(overrides) if key.startswith("space.")}
    # A setting fixed on the command line is no longer searched.
    space = {key: entry for key, entry in space.items() if entry is not None and key not in overrides}

    own, rest = settings.split(settings.flatten(written) | overrides, SearchSettings)
    limits = {key.removeprefix("limits."): rest.pop(key) for key in list(rest) if key.startswith("limits.")}
    search = settings.validate(SearchSettings, own)
    settings.require_known(
        rest, [*settings.fields(Config), *settings.fields(SearchSettings), *METHOD_DEFAULTS, "space", "limits"]
    )
    preset = preset_settings(search.base, Path() if "base" in overrides else path.parent)
    name = rest.pop("name", None) or new_name(path.stem)
    shared = layered(preset, {"tracking.experiment": path.stem} | rest | {"name": name})
    base, dimensions = make_config(shared), spaces.parse(space, settings.fields(Config))
    if foreign := dimensions.at(base.flat()).keys() - base.flat().keys():
        raise BadInput(
            f"space.{min(foreign)} is not a setting of {base.method.name}; leave it out, or give it a `when`"
        )

    stream = streams.of(base)
    runs.check(base, stream)
    metrics = runs.metric_names(base, stream)
    objective = search.objective or next(m for m in ("class_il/acc", "global/acc", "label_free/score") if m in metrics)
    objectives = [
        results.full_name(name, metrics) for name in ([objective] if isinstance(objective, str) else objective)
    ]
    counts = [metric for metric in metrics if metric.startswith("parameters/")]
    budget = {
        results.full_name(name, counts): settings.typed(FieldInfo(annotation=float), f"limits.{name}", v)
        for name, v in limits.items()
    }
    return Search(name, search, shared, base, dimensions, objectives, budget, len(stream.tasks))
