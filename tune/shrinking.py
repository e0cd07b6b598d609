"""`fbcc best --within`: a second search, which starts from a winner and tries every smaller student and M."""

import shlex
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, flatten
from fbcc.runs import checks
from fbcc.runs.announcing import amend_command
from fbcc.runs.run import Result
from fbcc.runs.streams import Streams

from . import best, loading
from .space import Space
from .spec import STUDENTS, Search
from .trade_off import STUDENT

SIZE = "size"
DEFAULT_STUDENTS = ("tiny", "small", "medium")
"""The students that are tried if the first search did not vary them."""


def search_smaller(summary: Result, within: float, overrides: Flat, streams: Streams) -> Result | None:
    """Start or resume that search, and return its result. Returns None if nothing is smaller than the winner."""
    began, number = time.monotonic(), summary["best"]["trial"]
    winner = best.load_winner(summary, overrides)
    if not {STUDENT, STUDENTS} <= flatten(winner).keys():
        raise BadInput(f"the winner of {summary['name']} is {winner['method']['name']}, which has no students")
    file = {
        "base": winner,
        "name": f"{summary['name']}.trial-{number}.within-{within:g}",
        "seed": winner["tuned"]["last_seed"] + 1,
        "objective": summary["objectives"][0],
        "sampler": "grid",
        "prune": {"enabled": False},
        "select": {"within": within, "floor": False},
        "space": {SIZE: _list_sizes(summary)},
    }
    search = loading.load(file, {"register_as": file["name"]} | overrides, streams)
    if not (search_of_smaller := _keep_smaller(search, streams)):
        return None
    from .search import run  # Slow to import, so bad input is refused first.

    command = amend_command(shlex.join(["fbcc", "best", summary["name"], "--within", f"{within:g}"]), overrides)
    return run(replace(search_of_smaller, command=command, source=f"the winner of {summary['name']}"), streams, began)


def _list_sizes(summary: Result) -> list[dict[str, Any]]:
    tried = [flatten(trial["config"]) for trial in summary["trials"] if trial["state"] != "rejected"]
    with_students = [settings for settings in tried if STUDENT in settings]
    students = [settings[STUDENT] for settings in with_students]
    students += [entry["student"] for entry in summary.get("students", ())] or DEFAULT_STUDENTS
    counts = range(2, 1 + max(settings[STUDENTS] for settings in with_students))
    return [{STUDENT: student, STUDENTS: count} for student in dict.fromkeys(students) for count in counts]


def _keep_smaller(search: Search, streams: Streams) -> Search | None:
    limit, dimension = checks.check_run(search.base, streams)["learned"], search.space.dimensions[SIZE]
    smaller = []
    for choice in dimension.values:
        with suppress(BadInput):  # Not every student takes this data.
            if checks.check_run(search.config(choice), streams)["learned"] < limit:
                smaller.append(choice)
    return replace(search, space=Space({SIZE: dimension.narrow(smaller, dimension.keys)})) if smaller else None
