"""What a user waits for around the training step. Each journey starts in a new workspace.

Usage: python benchmarks/journeys.py study [key=value ...]      the share of its cores' time that trains and scores
       python benchmarks/journeys.py prefixes [key=value ...]   a sweep of M with shared prefixes, and without
       python benchmarks/journeys.py start                      a two-worker run beyond its training, by process
       python benchmarks/journeys.py refusal                    a misspelt setting and a wrong value, beside --help

Commands run from the working directory, so in a checkout of another release `study`, `start` and `refusal` time that.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import joblib
import psutil


def command(*words: str, status: int = 0, watch=lambda process: None) -> float:
    started = time.perf_counter()
    process = psutil.Popen([sys.executable, "-m", "fbcc", *words, "--workspace", scratch], stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            assert process.wait(1) == status
            return time.perf_counter() - started
        watch(process)


def trained() -> list[float]:
    return [json.loads(file.read_text())["seconds"] for file in Path(scratch).rglob("result.json")]


def study(*words: str) -> None:
    """Nothing is shared, so that every run's seconds were spent on it."""
    seconds = command("ablate", "student-count", "seeds=5", "scale.prefix_cache_gb=0", *words)
    runs = trained()
    share = sum(runs) / seconds / joblib.cpu_count()
    print(f"{len(runs)} runs of {sum(runs) / len(runs):.1f} s in {seconds:.0f} s: {share:.0%} training and scoring")


def prefixes(*words: str) -> None:
    from fbcc.training.checkpoints import history

    for name, gigabytes in (("shared", 4), ("apart", 0)):
        seconds = command("ablate", "student-count", f"name={name}", f"scale.prefix_cache_gb={gigabytes}", *words)
        folders = Path(scratch).glob(f"studies/{name}/*/*/checkpoints")
        ends = {event.at: event.seconds for folder in folders for event in history(folder)}  # A shared one counts once.
        work, span = sum(ends.values()), max(ends) - min(ends) + ends[min(ends)]
        print(f"{name}: {seconds:.0f} s in all; {work:.0f} core-seconds of training and scoring within {span:.0f} s")


def start() -> None:
    latest = {}

    def watch(process: psutil.Popen) -> None:
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                title = "the command" if each is process else each.cmdline()[0].split(".")[0]
                is_actor = title.startswith("ray::") and "Agent" not in title
                latest[each.pid] = title if is_actor or each is process else "Ray itself", sum(each.cpu_times()[:2])

    whole = command("train", "digits", "train.epochs=1", "scale.workers=2", watch=watch)
    print(f"{whole:.0f} s, of which {sum(trained()):.0f} s train and score. Core-seconds:")
    for title, seconds in sum((Counter(dict([entry])) for entry in latest.values()), Counter()).most_common():
        print(f"{seconds:6.1f} {title}")


def refusal() -> None:
    for words, status in ((["--help"], 0), (["epoks=1"], 2), (["train.epochs=many"], 2)):
        print(*words, f"{min(command('train', 'digits', *words, status=status) for _ in range(3)):.2f} s")


with tempfile.TemporaryDirectory() as scratch:
    {"study": study, "prefixes": prefixes, "start": start, "refusal": refusal}[sys.argv[1]](*sys.argv[2:])
