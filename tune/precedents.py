"""The things that one search takes from another: a warm start for `start_from`, or a recording for `follow`."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, did_you_mean, flatten
from fbcc.data.settings import DataSettings
from fbcc.experiments.inheritance import inherit_ledger
from fbcc.experiments.ledger import FILE as LEDGER_FILE
from fbcc.experiments.ledger import Ledger
from fbcc.experiments.looks import Looks
from fbcc.runs import identity
from fbcc.runs.streams import Streams
from fbcc.runs.workspace import walk

from . import trials as trial_files
from .space import Space
from .trials import Trial, rank_trials


@dataclass(frozen=True)
class WarmStart:
    """An earlier search, perhaps on other data, that guides the sampler. None of its trials can win the new search."""

    name: str
    objectives: list[str]
    trials: list[Trial]
    """The complete trials, best first, and then the pruned ones."""
    looks: Looks
    ledger: Ledger

    @classmethod
    def load(cls, name: str, data: DataSettings, streams: Streams) -> "WarmStart":
        """Load the search of this name, for a new one on `data`."""
        workspace = streams.workspace
        folder = workspace.search_folder(name)
        if not identity.has_begun(folder):
            names = [file.parent.name for file in workspace.root.glob(f"searches/*/{identity.IDENTITY}")]
            raise BadInput(
                f"start_from: there is no search called {name!r} in {workspace.root}.{did_you_mean(name, names)}"
            )
        stored, trials = identity.read_identity(folder), trial_files.load(folder)
        if not (best := rank_trials(trials, stored["objective"])):
            raise BadInput(f"start_from: the search {name!r} has no complete trial")
        if (folder / "result.json").exists():
            winner = storage.read_record(folder / "result.json")["best"]["trial"]
            best.sort(key=lambda trial: trial.number != winner)
        pruned = [trial for trial in trials if trial.state == "pruned"]
        looks = Looks.load(folder).with_search_prefix(name)
        settings = flatten(storage.read_record(folder / "runs" / best[0].name / "result.json")["config"])
        seeds = [identity.read_identity(run.folder)["seed"] for run in walk.list_runs(folder) if run.kind == "rerun"]
        ledger = inherit_ledger(folder / LEDGER_FILE, settings, max(seeds, default=0), data, streams)
        return cls(name, stored["objective"], best + pruned, looks, ledger)

    def select_best_choices(self, space: Space, count: int) -> list[Flat]:
        """Return the settings of the best trials, as far as the new search's `space` contains them."""
        complete = [trial for trial in self.trials if trial.number and trial.state == "complete"]
        choices = [space.keep_contained(trial.chosen) for trial in complete]
        return [chosen for chosen in choices if chosen][:count]

    def shift_untried_trials(self, space: Space, new_trials: list[Trial]) -> list[Trial]:
        """Return the trials that the new search has not run, with scores shifted by what the shared trials gained."""
        pairs, untried = [], []
        for trial in self.trials:
            chosen = space.keep_contained(trial.chosen)
            repeat = next((new for new in new_trials if chosen.items() <= new.chosen.items()), None)
            if repeat is None:
                untried.append(trial)
            elif chosen and repeat.state == trial.state == "complete":
                pairs.append((repeat.values, trial.values))
        if not pairs:
            return []
        shift = {name: fmean(new[name] - old[name] for new, old in pairs) for name in self.objectives}
        return [
            replace(trial, values={name: value + shift[name] for name, value in trial.values.items()})
            for trial in untried
        ]


@dataclass(frozen=True)
class SearchRecording:
    """A record of how a search went, which also depended on its budget and on the order in which its trials ended."""

    trials: list[Trial]
    seeds: int
    """The number of seeds at which the selection ended."""
    looks: Looks

    @classmethod
    def read(cls, path: Path) -> "SearchRecording":
        try:
            record = json.loads(path.read_bytes())
            return cls([Trial(**trial) for trial in record["trials"]], record["seeds"], Looks(**record["looks"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"follow: cannot read a search's trials from {path}: {error}") from error

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()
