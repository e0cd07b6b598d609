"""A status in words, which `fbcc status` and the report of unfinished work share."""

import textwrap

from fbcc.basics.wording import format_duration
from fbcc.evaluation.results import format_metric
from fbcc.runs.workspace.status import Status

SUMMARY_WIDTH = 80


def describe_progress(work: Status) -> list[str]:
    """Return the lines that say how far the work is."""
    lines = [f"The {work['kind']} {work['name']}: {work['state']}, {work['share']:.0%} done"]
    if work["stage"]:
        lines.append(f"Stage: {work['stage']}")
    if trials := work["trials"]:
        of_total = f" of {trials['total']}" if trials["total"] else ""
        lines.append(f"Trials: {trials['ended']}{of_total} done")
    if work["kind"] != "run":
        counts = ", ".join(f"{count} {state}" for state, count in work["runs"].items() if state != "total")
        lines.append(f"Runs: {counts or 'none begun'}, of {work['runs']['total']}")
    lines += [f"Search {search['name']}: {search['state']}, {search['share']:.0%} done" for search in work["searches"]]
    if work["state"] == "running":
        lines.append(f"Time left: {_describe_time_left(work)}")
    if work["best"]:
        lines.append(f"Best so far: {_describe_best(work)}")
    if work["kind"] != "run" and work["reason"]:
        lines.append(f"It stopped because: {work['reason']}")
    if work["state"] in ("stopped", "failed"):
        lines.append(f"To go on, repeat its command with name={work['resumes_as']}")
    return lines


def summarise(work: Status) -> str:
    """Return the outcome, or else the state, in one short line."""
    if work["state"] == "complete":
        has_ranking = work["best"] and not (work["kind"] == "search" and work["outcome"])
        text = _describe_best(work) if has_ranking else work["outcome"] or "complete"
        if has_ranking and work["kind"] != "run":  # It may lead by chance, so it is not called the winner.
            text = f"best mean: {text}"
    elif work["reason"]:
        text = f"failed: {work['reason']}"
    else:
        left = f", {format_duration(work['seconds_left'])} left" if work["seconds_left"] else ""
        text = f"{work['state']} at {work['share']:.0%}{left}"
    failures = f"{len(work['failures'])} failed; " if work["failures"] and work["kind"] != "run" else ""
    return textwrap.shorten(failures + text, SUMMARY_WIDTH, placeholder=" ...")


def _describe_time_left(work: Status) -> str:
    if work["seconds_left"] is None:
        return "not known yet"
    caveat = ", or more if the verdict needs further seeds" if work["trials"] and work["trials"]["total"] else ""
    return f"about {format_duration(work['seconds_left'])}{caveat}"


def _describe_best(work: Status) -> str:
    best = work["best"]
    score = f"{best['metric']} {format_metric(best['value'], best['metric'])}"
    return score if work["kind"] == "run" else f"{best['name']}, {score}"
