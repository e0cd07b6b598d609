"""Everything that needs a GPU, the most wanted first: the paper's CIFAR-10 run, its ablation, the tests and the bench.

Usage: python benchmarks/gpu.py [--minutes 9] [--out gpu-results] [--state gpu-state] [key=value ...]

It prints its figures however it ends, and writes them to OUT/figures.md. Run it again while it exits with 75. The
settings, such as data.path, go to the CIFAR-10 runs, whose large checkpoints lie in STATE. It needs neither Ray nor
MLflow, nor fbcc to be installed. Beside PyTorch, it needs only these wheels and what they depend on:

    pip install charset-normalizer hypothesis pydantic pytest pyyaml rich safetensors scikit-learn torchvision typer

"""

import argparse
import json
import os
import shlex
import shutil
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

UNFINISHED, FAILED = 75, 1
SECONDS_TO_REPORT = 10
GRAPH, EAGER = "train.cuda_graph=true", "-eager"
# The authors' M of 3 counts only the frozen students, and fbcc's counts the one in training too.
SHARED = ["method.students=4", "scale.workers=0", "tracking.enabled=false", "scoring.spectral=false"]
SHARED += ["train.checkpoint_seconds=60"]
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
first_task = checkpoints.get_task_end_path(given.state, 1)


def get_checkpoints(run: str) -> Path:
    return given.state / "runs" / run / "checkpoints"


def keep_first_task() -> None:
    """Link the paper run's first task for the ablation, before later checkpoints take its place."""
    for run in ("paper", f"paper{EAGER}"):
        with suppress(FileNotFoundError, FileExistsError):
            first_task.hardlink_to(get_checkpoints(run) / first_task.name)


def attempt(stage: str, command: list[str]) -> int | None:
    """Return a command's exit status, or None if time ran out. Whatever it started ends with it."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    output, errors = given.out / f"{stage}.out", given.out / f"{stage}.log"
    stages[stage] = {"command": shlex.join(command), "status": None}
    print(f"Running {stage}. Its log is {errors}", file=sys.stderr)
    with output.open("w") as stdout, errors.open("w") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", *command], stdout=stdout, stderr=stderr, env=environment, process_group=0
        )
    try:
        while process.poll() is None and time.monotonic() < deadline:
            keep_first_task()
            time.sleep(0.02)
        stages[stage]["status"] = process.poll()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        stages[stage] |= {"output": output.read_text(), "error": get_last_line(errors.read_text())}
        state.write_text(json.dumps(stages))
    return stages[stage]["status"]


def start_from(files: list[Path], run: str) -> None:
    """Give these checkpoints to a run that has none."""
    if not checkpoints.list_files(get_checkpoints(run)):
        get_checkpoints(run).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.exists, files):
            shutil.copy(file, get_checkpoints(run))


def train(stage: str) -> int | None:
    """Train as one CUDA graph. If that ever raises, go on eagerly from its last checkpoint, under another name."""
    command = ["fbcc", "train", "paper-cifar10", *SHARED, *RUNS[stage], *given.words, "--workspace", str(given.state)]
    if not any(name.endswith(EAGER) for name in stages):
        start_from([first_task], stage)
        status = attempt(stage, [*command, GRAPH, f"name={stage}"])
        if status != FAILED:
            return status
    start_from(checkpoints.list_files(get_checkpoints(stage)) or [first_task], stage + EAGER)
    return attempt(stage + EAGER, [*command, f"name={stage}{EAGER}"])


def run(stage: str) -> int | None:
    if stage in RUNS:
        return train(stage)
    if stage in BENCHES:
        return attempt(stage, ["fbcc", "bench", "--json", *BENCHES[stage]])
    return attempt(stage, ["pytest", "-q", "-m", "gpu", str(ROOT / "tests/training")])


def get_status(stage: str) -> int | None:
    return stages.get(stage + EAGER, stages.get(stage, {})).get("status")


def get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def describe_training(run: str) -> str:
    """Describe a run from its last checkpoint, so that one which was cut short has figures too."""
    history = checkpoints.read_history(get_checkpoints(run))
    if not history:
        return "no checkpoint yet"
    epochs = [event for event in history if isinstance(event, EpochDone)]
    seconds = sum(event.seconds for event in history)
    pace = f"{sum(event.images for event in epochs) / sum(event.seconds for event in epochs):,.0f} images a second"
    progress = f"epoch {epochs[-1].epoch} of task {epochs[-1].task} in {seconds:.0f} s, {pace}"
    if not (tasks := [event for event in history if isinstance(event, TaskDone)]):
        return progress
    metrics = results.flatten_metrics(summarise(tasks))
    names = [name for name in ("known/acc", "known/forgetting", "global/acc") if name in metrics]
    shown = ", ".join(f"{name} {100 * metrics[name]:.2f}" for name in names)
    return f"after task {len(tasks)}: {shown}; one seed; {progress}"


def describe(stage: str) -> str:
    status, output, error = (stages[stage][key] for key in ("status", "output", "error"))
    ending = "CUT SHORT: " if status is None else f"FAILED with {status} ({error}): " if status else ""
    if stage.removesuffix(EAGER) in RUNS:
        return ending + describe_training(stage)
    if ending or stage == "tests":
        return ending + get_last_line(output)
    result = json.loads(output)
    step = f"{1000 * result['fbcc']['seconds_a_step']:.1f} ms a step, {result['speedup']:.1f}x the plain one"
    return f"{step}; {result['device']}, {result['precision']}, torch {result['torch']}"


for folder in (given.out, given.state):
    folder.mkdir(parents=True, exist_ok=True)
wanted = [stage for stage in (*RUNS, "tests", *BENCHES) if stage not in given.skip]
try:
    for stage in wanted:
        if get_status(stage) != 0 and run(stage) is None:
            break
finally:
    rows = [f"| {stage} | {describe(stage)} | `{stages[stage]['command']}` |" for stage in stages]
    table = "\n".join(["| Stage | Result | Command |", "|---|---|---|", *rows, ""])
    (given.out / "figures.md").write_text(table)
    print(table)
statuses = list(map(get_status, wanted))
sys.exit(UNFINISHED if None in statuses else any(statuses))
