"""The ledger that work inherits from a search that it builds on."""

from contextlib import suppress
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import Flat
from fbcc.data.settings import DataSettings
from fbcc.experiments.ledger import DEFAULT_RESERVE, Images, Ledger
from fbcc.runs.streams import Streams


def inherit_ledger(file: Path | None, settings: Flat, last_seed: int, today: DataSettings, streams: Streams) -> Ledger:
    """Read a search's ledger, or else work it out from the `settings` of its trials and its last fresh seed.

    The file is missing if the search is older than release 0.4, or if its winner's settings were taken elsewhere. Its
    data may have moved too, and is then taken to be `today`'s.
    """
    if file and file.exists():
        return Ledger.read(file)
    data = {key.removeprefix("data."): value for key, value in settings.items() if key.startswith("data.")}
    data = {"train_on_test": True} | data | {"only_reserved": False}  # Earlier releases had no such setting.
    draws = [None, *range(int(settings.get("seed", 0)) + 1, last_seed + 1)]
    for place in ({}, {"name": today.name, "path": today.path}):
        with suppress(BadInput):
            trial = schema.validate(DataSettings, data | place)
            if trial.holdout != 0 and not trial.reserve:
                trial = trial.model_copy(update={"reserve": DEFAULT_RESERVE})
            reruns = [trial.model_copy(update={"draw": draw}) for draw in draws]
            return Ledger((Images.collect(reruns, ["scored"], streams),))
    return Ledger()
