"""The winners of finished searches as a study's variants, which is how two searches are compared."""

from dataclasses import replace
from typing import Any

from fbcc.roots.tune import best

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.experiments.inheritance import inherit_ledger
from fbcc.experiments.spec import SHARED_SETTINGS, Spec
from fbcc.runs import plan as plans
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace

FRAMING = ("data.size", "data.fit", "data.background", "data.colours")
"""The data settings that belong to a winner. The others say which images there are, which the study decides."""


def load_winners(names: Any, overrides: Flat, workspace: Workspace) -> dict[str, Flat]:
    """Return the whole settings of each search's winner, by the search's name."""
    if not (isinstance(names, list) and names):
        raise BadInput("say whose winners to compare: searches=[NAME,OTHER]")
    summaries = {str(name): best.load_summary(str(plans.validate_name(str(name))), workspace) for name in names}
    return {name: flatten(best.load_winner(summary, overrides)) for name, summary in summaries.items()}


def mark_as_tuned(spec: Spec, winners: dict[str, Flat], streams: Streams) -> Spec:
    """Return the study with the ledgers and the seeds of all these searches, which it then keeps clear of."""
    ledger, last_seeds = spec.ledger, [spec.base.tuned.last_seed or 0]
    for winner in winners.values():
        file = storage.to_path(winner["tuned.ledger"]) if "tuned.ledger" in winner else None
        ledger |= inherit_ledger(file, winner, winner["tuned.last_seed"], spec.base.data, streams)
        last_seeds.append(winner["tuned.last_seed"])
    tuned = {"tuned.objective": next(iter(winners.values()))["tuned.objective"], "tuned.last_seed": max(last_seeds)}
    return replace(spec, ledger=ledger, raw_settings=spec.raw_settings | tuned, base=spec.config(tuned))


def list_changes(winner: Flat, spec: Spec) -> Flat:
    """Return the settings that turn the study's base into this winner."""
    method = {} if winner["method.name"] == spec.base.method.name else {"method.name": winner["method.name"]}
    start = spec.config(method).flat()
    own = [key for key in winner if key in FRAMING or not key.startswith(("data.", "scoring.", *SHARED_SETTINGS))]
    return method | {key: winner[key] for key in own if winner[key] != start.get(key)}
