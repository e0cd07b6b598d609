"""What a user waits for around the training step, each as a ratio within one run.

Usage: python benchmarks/journeys.py study              the share of its cores' time that a study trains and scores
       python benchmarks/journeys.py start              a two-worker run beyond its training, and Ray's own start
       python benchmarks/journeys.py refusal            a misspelt setting and a bad value, beside --help
       python benchmarks/journeys.py predict MODEL DIR  `predict` beside a plain timm loop with the same teacher
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms

import fbcc
from fbcc.data.inputs import listed
from fbcc.runtime import cluster
from fbcc.runtime.placement import this_machine


def timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*words: str, status: int = 0) -> float:
    def run() -> None:
        done = subprocess.run([sys.executable, "-m", "fbcc", *words, "--workspace", scratch], capture_output=True)
        assert done.returncode == status, done.stderr

    return timed(run)


def trained() -> list[float]:
    return [json.loads(file.read_text())["seconds"] for file in Path(scratch).rglob("result.json")]


def study() -> None:
    """Nothing is shared, so that every run's seconds were spent on it."""
    seconds = command("ablate", "student-count", "seeds=5", "train.epochs=20", "scale.prefix_cache_gb=0")
    print(f"{len(trained())} runs in {seconds:.0f} s: {sum(trained()) / seconds / this_machine().cpus:.0%} training")


def start() -> None:
    whole, started = command("train", "digits", "train.epochs=1", "scale.workers=2"), time.perf_counter()
    with cluster.connected(in_cloud=False):
        ray = time.perf_counter() - started
    print(f"{whole - sum(trained()):.1f} s beyond training, of which Ray's own start is {ray:.1f} s")


def refusal() -> None:
    for words, status in ((["--help"], 0), (["epoks=1"], 2), (["train.epochs=many"], 2)):
        print(*words, f"{min(command('train', 'digits', *words, status=status) for _ in range(3)):.2f} s")


def predict(folder: str, images: str) -> None:
    model, files = fbcc.ContinualClusterer.load(folder), listed(images)
    teacher = model.model_.settings.teacher
    network = timm.create_model(teacher.pretrained, pretrained=True, num_classes=0, img_size=teacher.input_size).eval()
    steps = [transforms.Resize(teacher.input_size), transforms.CenterCrop(teacher.input_size), transforms.ToTensor()]
    prepare = transforms.Compose(
        [*steps, transforms.Normalize(*(network.pretrained_cfg[key] for key in ("mean", "std")))]
    )

    @torch.no_grad()
    def plain() -> None:
        for first in range(0, len(files), 32):
            network(torch.stack([prepare(Image.open(file).convert("RGB")) for file in files[first : first + 32]]))

    for _ in range(2):
        theirs, ours = timed(plain), timed(lambda: model.predict(files))
        print(f"{len(files)} images: plain {theirs:.1f} s, fbcc {ours:.1f} s, {theirs / ours:.2f}x")


with tempfile.TemporaryDirectory() as scratch:
    {"study": study, "start": start, "refusal": refusal, "predict": predict}[sys.argv[1]](*sys.argv[2:])
