"""What a GPU needs, as far as a CPU can check it."""

import gc
import json
import os
import signal
import subprocess
import sys
import weakref

import pytest
import torch

from fbcc.data.inputs import choose_chunk_size
from fbcc.networks import precision
from tests.support import ROOT, tiny, trainer_in_task

ABSENT = "ray mlflow optuna faiss onnx onnxruntime s3fs upath boto3 timm pyarrow starlette uvicorn"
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


def test_a_gpu_gets_true_float32_timed_kernels_and_larger_chunks(monkeypatch):
    for flag, default in (("allow_tf32", True), ("benchmark", False)):
        monkeypatch.setattr(torch.backends.cudnn, flag, default)
    precision.configure_device(torch.device("cuda"))
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.allow_tf32
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_chunk_size((3, 168, 168)) == 128


@pytest.mark.slow
def test_the_script_for_a_bare_host_gives_figures_although_it_is_cut_short(tmp_path):
    """The ablation's plug-in stands in for the deadline: it interrupts the script once task 2 begins."""
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))")
    (tmp_path / "deadline.py").write_text(f"""
import os, signal, time
from pathlib import Path
import fbcc

@fbcc.loss("deadline")
def deadline(step):
    if list(Path({str(tmp_path)!r}).glob("gpu-state/runs/no-distillation/checkpoints/task-0001-finished*")):
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)
    return 0 * step.features.sum()
""")
    words = [
        *SMALL.split(),
        "train.first_epochs=2",
        "train.epochs=1",
        "plugins=[deadline.py]",
        "method.weights.deadline=1",
    ]
    script = [sys.executable, ROOT / "benchmarks/gpu.py", "--cpu", *words]
    done = subprocess.run(
        script,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
        capture_output=True,
        text=True,
    )
    assert (tmp_path / "gpu-results/figures.md").read_text().strip() == done.stdout.strip(), done.stderr
    whole, cut = done.stdout.splitlines()[2:4]
    known = json.loads((tmp_path / "gpu-state/runs/paper/result.json").read_text())["scores"]["known"]["acc"]
    assert f"| paper | after task 5: known/acc {100 * known:.2f}," in whole
    assert "| no-distillation | CUT SHORT: after task 1: known/acc" in cut
