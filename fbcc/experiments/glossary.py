"""The text that every report has about its metrics and about how it was made."""

from collections import Counter
from collections.abc import Iterable, Sequence
from inspect import getdoc

from fbcc.basics.version import code_version, find_git_commit
from fbcc.basics.wording import format_count
from fbcc.config import plugins
from fbcc.runs.archive import Archive
from fbcc.runs.config import Config
from fbcc.runs.run import Result

PROTOCOLS = {
    "global": "The image's task is not given, and clusters are matched to classes one to one over all tasks.",
    "known": "The image's task is given, and clusters are matched to classes within each task.",
    "per_task": "The image's task is not given, and clusters are matched to classes within each task.",
    "spectral": "Each task's features are clustered afresh, so this judges the features alone.",
    "class_il": "The class is predicted among all classes seen.",
    "task_il": "The class is predicted among those of the image's task.",
    "label_free": "It uses no label.",
    "heads": "Images are assigned by the teacher's heads, as in the paper.",
    "experts": "Images are assigned by a frozen student for each task.",
    "reserved": "It is measured on images that the search did not choose on.",
}
MEASURES = {
    "acc": "Accuracy: the share of images in the right cluster after the last task, averaged over tasks.",
    "forgetting": "How far each earlier task's accuracy fell from its best, on average. Lower is better.",
    "backward_transfer": "How far each earlier task's accuracy rose since it was learned, on average.",
    "nmi": "Normalised mutual information between clusters and classes.",
    "ari": "Adjusted Rand index: how much more often than chance clusters and classes agree on a pair of images.",
    "score": "How well look-alike images stay together: coherence times task recall, unless kinds may recur.",
    "coherence": "How much more often than chance look-alike images share a cluster.",
    "task_recall": "The share of images assigned to a cluster of the task that they came from.",
}
FAMILIES = {
    "parameters": "How many numbers the model keeps.",
    "stored": "What the stored model holds.",
    "clusters": "How many clusters the model has. Fewer is called better, which is only so above the true number.",
    "seconds": "Time spent training and scoring, without starting up.",
    "newest_task": "That network's accuracy on a task right after learning it.",
}


def define_metric(metric: str) -> str:
    words = metric.split("/")
    if words[0] in FAMILIES:
        return FAMILIES[words[0]]
    *protocols, measure = words
    functions = plugins.get_definitions("metric")
    from_plugins = {name: getdoc(function) or "A plug-in's metric." for name, function in functions.items()}
    meaning = (MEASURES | from_plugins).get(measure, "The score on that task alone, after the last task.")
    return " ".join([meaning.splitlines()[0], *(PROTOCOLS[name] for name in protocols if name in PROTOCOLS)])


def describe_source(config: Config) -> str:
    data = config.data
    files = ", ".join(path.name for path in data.paths)
    data_set = f"the data set {data.name} from {files}" if files else f"the data set {data.name}"
    return f"the data in {files}" if data.name in ("folder", "embeddings") else data_set


def describe_data(config: Config) -> str:
    data, source = config.data, describe_source(config)
    if data.tasks == "column" or not data.labelled:
        return f"{source}, in the tasks that it comes in"
    count = len(data.tasks) if isinstance(data.tasks, list) else data.tasks
    return f"{source}, in {format_count(count or 0, 'task')}"


def describe_coverage(configs: Sequence[Config], uncovered: Sequence[str]) -> str:
    """Say what the intervals cover, given one run of each side and the metrics that could not be resampled."""
    varies_order = [config.data.draw is not None and config.data.draw_changes_order for config in configs]
    varies_sample = [config.data.draw is not None and config.data.draw_changes_sample for config in configs]
    is_drawn = {"the class order": all(varies_order), "the sample of training images": all(varies_sample)}
    varied = ["the chance in training", *(name for name, drawn in is_drawn.items() if drawn)]
    fixed = [name for name, drawn in is_drawn.items() if not drawn]
    sentences = [f"± is a 95% t interval. It covers {_join_words([*varied, 'the sample of scored images'])}."]
    if fixed:
        sentences.append(f"It does not cover {_join_words(fixed, 'or')}, which the seeds share.")
    if uncovered:
        sentences.append(f"For {_join_words(list(uncovered))}, it covers only what the seeds vary.")
    return " ".join(sentences)


def _join_words(items: list[str], conjunction: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def make_repeat_section(archive: Archive, command: str, config: Config) -> dict[str, dict[str, str]]:
    steps = {"Beside a copy of the folder inputs, on any machine": command}
    if any(path not in archive.job_uploads for path in config.data.paths):
        steps["The data is not in that folder. If it lies elsewhere there, add"] = "data.path=PATH"
    if archive.unarchived_plugins:
        names = ", ".join(archive.unarchived_plugins)
        steps["First define these again, because they came from a notebook or script"] = names
    return {"How to repeat it": steps}


def make_background_sections(metrics: Iterable[str], command: str, runs: list[Result]) -> dict[str, dict[str, str]]:
    counts = Counter(" and then ".join(result["versions"]) for result in runs)
    versions = [f"{version} made {count}" for version, count in counts.items()]
    hardware = sorted({machine for result in runs for machine in result.get("hardware", ())})
    return {
        "What the metrics mean": {metric: define_metric(metric) for metric in metrics},
        "How it was made": {
            "Command": command,
            "Commit": f"{find_git_commit() or 'unknown'} (fbcc {code_version()}), when this report was written",
            "Versions that made the runs": "; ".join(versions) or "none",
            "Hardware of a run": "; ".join(hardware) or "not recorded",
        },
    }
