"""Everything that needs a GPU, the most wanted first: the paper's CIFAR-10 run, its ablation, the tests and the bench.

Usage: python benchmarks/gpu.py [--minutes 9] [--out gpu-results] [--state gpu-state] [key=value ...]

It prints its figures however it ends, and writes them to OUT/figures.md. Run it again while it exits with 75. The
settings, such as data.path, go to the CIFAR-10 runs, whose large checkpoints lie in STATE. It needs neither Ray nor
MLflow, nor fbcc to be installed.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

started = time.monotonic()
ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import torch  # noqa: E402

from fbcc.evaluation import results  # noqa: E402
from fbcc.training import checkpoints  # noqa: E402
from fbcc.training.events import EpochDone, TaskDone  # noqa: E402
from fbcc.training.summary import summarise  # noqa: E402

UNFINISHED, BAD_INPUT = 75, 2
SECONDS_TO_REPORT = 10
GRAPH = "train.cuda_graph=true"
RUNS = {"paper": [], "no-distillation": ["method.weights.distillation=0"]}
BENCHES = {"eager": [], "graph": [GRAPH], "compiled-graph": [GRAPH, "train.compile=true"]}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--minutes", type=float, default=9)
parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="gpu-results")
parser.add_argument("--state", type=lambda text: Path(text).absolute(), default="gpu-state")
parser.add_argument("--skip", action="append", default=[], metavar="STAGE")
parser.add_argument("--cpu", action="store_true", help="Try this script itself, without a GPU.")
parser.add_argument("words", nargs="*")
given = parser.parse_intermixed_args()
if not (torch.cuda.is_available() or given.cpu):
    parser.error("PyTorch sees no GPU here")
deadline, state = started + 60 * given.minutes - SECONDS_TO_REPORT, given.state / "stages.json"
stages = json.loads(state.read_text()) if state.exists() else {}


def attempt(stage: str, command: list[str]) -> int | None:
    """Its exit status, or None if time ran out. Whatever it started ends with it."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    process = subprocess.Popen(
        [sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True, env=environment, process_group=0
    )
    stages[stage] = {"command": shlex.join(command), "status": None, "output": ""}
    try:
        stages[stage]["output"], _ = process.communicate(timeout=deadline - time.monotonic())
        stages[stage]["status"] = process.returncode
    except subprocess.TimeoutExpired:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        state.write_text(json.dumps(stages))
    return stages[stage]["status"]


def train(stage: str) -> int | None:
    """As one CUDA graph, and eagerly if that fails. The two cannot resume each other, so each has its own name."""
    plain = ["scale.workers=0", "tracking.enabled=false", "scoring.spectral=false", "train.checkpoint_seconds=60"]
    command = ["fbcc", "train", "paper-cifar10", *plain, *RUNS[stage], *given.words, "--workspace", str(given.state)]
    if not (given.state / "runs" / f"{stage}-eager").exists():
        status = attempt(stage, [*command, GRAPH, f"name={stage}"])
        if status in (0, None, BAD_INPUT):
            return status
    return attempt(stage, [*command, f"name={stage}-eager"])


def run(stage: str) -> int | None:
    if stage in RUNS:
        return train(stage)
    if stage in BENCHES:
        return attempt(stage, ["fbcc", "bench", "--json", *BENCHES[stage]])
    return attempt(stage, ["pytest", "-q", "-m", "gpu", str(ROOT / "tests/training")])


def trained(stage: str) -> str:
    """From its last checkpoint, so that a run which was cut short has figures too."""
    name = stages[stage]["command"].rpartition("name=")[2]
    history = checkpoints.read_history(given.state / "runs" / name / "checkpoints")
    if not history:
        return "no checkpoint yet"
    epochs = [event for event in history if isinstance(event, EpochDone)]
    seconds = sum(event.seconds for event in history)
    pace = f"{sum(event.images for event in epochs) / sum(event.seconds for event in epochs):,.0f} images a second"
    progress = f"epoch {epochs[-1].epoch} of task {epochs[-1].task} in {seconds:.0f} s, {pace}"
    if not (tasks := [event for event in history if isinstance(event, TaskDone)]):
        return progress
    metrics = results.flatten_metrics(summarise(tasks))
    shown = (
        f"{name} {100 * metrics[name]:.2f}"
        for name in ("known/acc", "known/forgetting", "global/acc")
        if name in metrics
    )
    return f"after task {len(tasks)}: {', '.join(shown)}; one seed; {progress}"


def figure(stage: str) -> str:
    status, output = stages[stage]["status"], stages[stage]["output"]
    ending = "CUT SHORT: " if status is None else "FAILED: " if status else ""
    if stage in RUNS:
        return ending + trained(stage)
    if ending or stage == "tests":
        return ending + (output.strip().splitlines() or ["see above"])[-1]
    result = json.loads(output)
    step = f"{1000 * result['fbcc']['seconds_a_step']:.1f} ms a step, {result['speedup']:.1f}x the plain one"
    return f"{step}; {result['device']}, {result['precision']}, torch {result['torch']}"


for folder in (given.out, given.state):
    folder.mkdir(parents=True, exist_ok=True)
wanted = [stage for stage in (*RUNS, "tests", *BENCHES) if stage not in given.skip]
try:
    for stage in wanted:
        if stages.get(stage, {}).get("status") != 0 and run(stage) is None:
            break
finally:
    rows = [f"| {stage} | {figure(stage)} | `{stages[stage]['command']}` |" for stage in stages]
    table = "\n".join(["| Stage | Result | Command |", "|---|---|---|", *rows, ""])
    (given.out / "figures.md").write_text(table)
    print(table)
statuses = [stages.get(stage, {}).get("status") for stage in wanted]
sys.exit(UNFINISHED if None in statuses else any(statuses))
