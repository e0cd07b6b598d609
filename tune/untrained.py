"""The methods that train nothing, which a search runs beside its winner as its floor and its ceiling."""

from contextlib import suppress
from dataclasses import dataclass

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.experiments.experiment import Experiment
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from .spec import Search
from .trials import Trial


@dataclass(frozen=True, eq=False)
class Untrained:
    """A method that trains nothing, with all of a trial's settings that are not its method's, such as its views."""

    method: str
    trial: Trial
    changes: Flat
    shown: Flat
    """The changes that a report shows: those that the method reads, and that differ from the base preset."""
    is_ceiling: bool
    """Whether it is given labels that the trial's method is not."""

    def plan_run(self, search: Search, experiment: Experiment, seed: int) -> Run:
        name = f"untrained-{self.method}-{self.trial.name}-seed-{seed}"
        config = search.configure_rerun(self.changes, seed).model_copy(update={"name": name})
        tags = {"kind": "untrained"}
        return experiment.plan_run(config, f"runs/{name}", tags, experiment.mlflow_id, shares_prefixes=False)


def list_untrained(search: Search, winner: Trial, finalists: list[Trial], streams: Streams) -> list[Untrained]:
    """List each method once for each way in which a finalist gives it other inputs. A ceiling has the winner's."""
    winning = search.configure_trial(winner.chosen)
    distinct: dict[str, Untrained] = {}
    for trial in finalists:
        config = search.configure_trial(trial.chosen)
        if config.data != winning.data:
            continue
        for method in _choose_methods(config, streams):
            with suppress(BadInput):  # Such as a ceiling without labels.
                untrained = _configure(method, trial, winning, search, streams)
                is_supervised = search.config(untrained.changes).method.supervised
                if is_supervised == winning.method.supervised or (untrained.is_ceiling and trial is winner):
                    distinct.setdefault(repr([method, untrained.shown]), untrained)
    return list(distinct.values())


def _choose_methods(config: Config, streams: Streams) -> list[str]:
    if config.teacher.pretrained:
        return ["frozen", "kmeans", "ceiling"]
    if streams.gives_rows(config):
        return ["embeddings", "kmeans", "ceiling"]
    return ["pixels", "kmeans", "pixels-ceiling"]


def _configure(method: str, trial: Trial, winning: Config, search: Search, streams: Streams) -> Untrained:
    inputs = {key: value for key, value in trial.chosen.items() if not key.startswith(("method.", "train."))}
    changes = inputs | {"method.name": method, "teacher.fine_tune": False}
    config = search.config(changes)
    checks.check_run(config, streams)
    base, unused = search.base.flat(), streams.preview(config).unused
    differing = [key for key, value in inputs.items() if value != base[key] and key not in unused]
    names = {*differing, *(dimension.key for key, dimension in search.space.by_setting.items() if key in differing)}
    shown = {name: value for name, value in search.space.abbreviate(inputs).items() if name in names}
    return Untrained(method, trial, changes, shown, config.method.supervised and not winning.method.supervised)
