"""What a GPU needs, as far as a CPU can check it."""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import weakref
from importlib import metadata

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fbcc.data.embedder import map_here
from fbcc.networks import precision
from fbcc.training import checkpoints
from tests.forks import ROOT
from tests.support import tiny, trainer_in_task

SCRIPT = ROOT / "benchmarks/gpu.py"
SMALL = "data.name=digits data.per_class=20 data.size=16 teacher.arch=small method.student=tiny train.batch_size=16"


def test_a_finished_trainer_is_freed_without_a_collection():
    trainer = trainer_in_task(2, tiny())
    trainer.run_epoch(1)
    gc.disable()
    try:
        references = weakref.ref(trainer), weakref.ref(trainer.learners["teacher"].optimiser)
        del trainer
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_gpu_gets_true_float32_and_times_its_kernels_only_while_it_trains(monkeypatch):
    for flag, default in (("allow_tf32", True), ("benchmark", False)):
        monkeypatch.setattr(torch.backends.cudnn, flag, default)
    precision.configure_device(torch.device("cuda"))
    assert not (torch.backends.cudnn.benchmark or torch.backends.cudnn.allow_tf32)
    trainer = trainer_in_task(1, tiny())
    assert torch.backends.cudnn.benchmark
    trainer.finish()
    assert not torch.backends.cudnn.benchmark


@pytest.mark.parametrize("caller_has_gpu", [False, True])
def test_batches_suit_the_device_that_computes_and_not_the_callers(monkeypatch, caller_has_gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: caller_has_gpu)
    images = [np.zeros((3, 168, 168), np.uint8)] * 128
    for device, size in (("cuda", 128), ("cpu", 16)):
        assert set(map_here(torch.device(device))(lambda batch, device: len(batch), images)) == {size}


def list_absent_modules():
    """The installed modules that a host lacks if it has only PyTorch and the wheels that the script names."""
    waiting = ["torch", *re.search(r"(?s)pip install (.*?)\n\n", SCRIPT.read_text())[1].replace("\\", "").split()]
    present = set()
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in present:
            present.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    owners = metadata.packages_distributions()
    absent = {module for module, names in owners.items() if not present & set(map(canonicalize_name, names))}
    return sorted(absent - {"fbcc", "tune", "ablations", *sys.stdlib_module_names})


@pytest.mark.slow
def test_the_script_for_a_bare_host_loses_no_checkpoint_and_gives_figures_although_it_is_cut_short(tmp_path):
    """A plug-in fails the paper's run once, in task 3. It interrupts the script when the ablation has two tasks."""
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({list_absent_modules()}))"
    )
    (tmp_path / "faults.py").write_text("""
import os, signal, sys, time
from pathlib import Path
import fbcc

@fbcc.loss("faults")
def faults(step):
    name = sys.argv[-1].removeprefix("name=")
    checkpoint = Path("gpu-state/runs", name, "checkpoints/task-0002-finished.safetensors")
    if len(step.features[0]) == 16 and checkpoint.exists():  # A rehearsal has smaller batches.
        if name == "paper":
            raise RuntimeError("the capture failed")
        if name.startswith("no-distillation"):
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
    return 0 * step.features.sum()
""")
    words = [*SMALL.split(), "train.first_epochs=2", "train.epochs=1", "plugins=[faults.py]", "method.weights.faults=1"]
    done = subprocess.run(
        [sys.executable, SCRIPT, "--cpu", *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
        capture_output=True,
        text=True,
    )
    assert (tmp_path / "gpu-results/figures.md").read_text().strip() == done.stdout.strip(), done.stderr
    failed, whole, cut = done.stdout.splitlines()[2:5]
    runs = tmp_path / "gpu-state/runs"
    result = json.loads((runs / "paper-eager/result.json").read_text())
    assert "| paper | FAILED" in failed and "the capture failed" in failed and "after task 2" in failed
    assert f"| paper-eager | after task 5: known/acc {100 * result['scores']['known']['acc']:.2f}," in whole
    assert "| no-distillation-eager | CUT SHORT: after task 2: known/acc" in cut
    assert result["config"]["method"]["students"] == 4

    def list_times(name, tasks):
        return [event.at for event in checkpoints.read_history(runs / name / "checkpoints") if event.task <= tasks]

    assert list_times("paper-eager", 2) == list_times("paper", 2)
    assert list_times("no-distillation-eager", 1) == list_times("paper", 1)
