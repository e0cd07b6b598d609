"""Everything that needs a GPU, in slices of a few minutes: the GPU tests, `fbcc bench`, and the paper's CIFAR-10 run.

Usage: python benchmarks/gpu.py [--minutes 9] [--out gpu-results] [key=value ...]

Run it again until it exits with 0; 75 means that work is left. The settings, such as data.path, go to the CIFAR-10
run. OUT holds its state and OUT/figures.md. It needs neither Ray nor MLflow, nor fbcc to be installed.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

UNFINISHED = 75
ROOT = Path(__file__).parents[1]
STEPS = {
    "eager": [],
    "graph": ["train.cuda_graph=true"],
    "compiled graph": ["train.cuda_graph=true", "train.compile=true"],
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--minutes", type=float, default=9)
parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="gpu-results")
parser.add_argument("--skip", action="append", default=[], metavar="STAGE")
parser.add_argument("words", nargs="*")
given = parser.parse_args()
deadline, state = time.monotonic() + 60 * given.minutes, given.out / "stages.json"
done = json.loads(state.read_text()) if state.exists() else {}

paper = ["fbcc", "train", "paper-cifar10", "name=paper", "scale.workers=0", "tracking.enabled=false"]
stages = {
    "tests": ["pytest", "-q", "-m", "gpu", str(ROOT / "tests/training")],
    **{name: ["fbcc", "bench", "--json", *words] for name, words in STEPS.items()},
    "paper": [*paper, "train.checkpoint_seconds=20", "--json", "--workspace", str(given.out), *given.words],
}


def attempt(command: list[str], whole_slice: bool) -> dict | None:
    """None if time ran out and another slice can do better."""
    try:
        ended = subprocess.run(
            [sys.executable, "-m", *command],
            stdout=subprocess.PIPE,
            text=True,
            timeout=deadline - time.monotonic(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])},
        )
    except subprocess.TimeoutExpired:
        return {"status": 1, "output": "it takes longer than a slice"} if whole_slice else None
    return {"status": ended.returncode, "output": ended.stdout}


def figure(name: str, stage: dict) -> str:
    if stage["status"] or name == "tests":
        return ("FAILED: " if stage["status"] else "") + (stage["output"].strip().splitlines() or ["see above"])[-1]
    result = json.loads(stage["output"])
    if name == "paper":
        known, unknown = result["scores"]["known"], result["scores"]["global"]
        scores = f"known {100 * known['acc']:.2f}, forgetting {100 * known['forgetting']:.2f}"
        return f"{scores}, global {100 * unknown['acc']:.2f}; one seed, {result['seconds']:.0f} s"
    step = f"{1000 * result['fbcc']['seconds_a_step']:.1f} ms a step, {result['speedup']:.1f}x the plain one"
    return f"{step}; {result['device']}, {result['precision']}, torch {result['torch']}"


given.out.mkdir(parents=True, exist_ok=True)
wanted = [name for name in stages if name not in given.skip]
for turn, name in enumerate(name for name in wanted if name not in done or (name == "paper" and done[name]["status"])):
    if not (outcome := attempt(stages[name], whole_slice=turn == 0 and name != "paper")):
        done.pop(name, None)
        break
    done[name] = outcome | {"command": shlex.join(stages[name])}
    state.write_text(json.dumps(done))

rows = [f"| {name} | {figure(name, stage)} | `{stage['command']}` |" for name, stage in done.items()]
(given.out / "figures.md").write_text(table := "\n".join(["| Stage | Result | Command |", "|---|---|---|", *rows, ""]))
print(table)
sys.exit(UNFINISHED if set(wanted) - done.keys() else any(stage["status"] for stage in done.values()))
