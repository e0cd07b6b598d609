"""`predict` with a frozen teacher, beside a plain timm loop and beside other engines for that teacher.

Usage: python benchmarks/predicting.py MODEL IMAGES [EVERY]

It takes every EVERYth image. Loading the model, and exporting it for another engine, are not timed.
"""

import sys
import tempfile
import time
from pathlib import Path

import fbcc.shipping  # noqa: F401 - It turns ONNX Runtime's telemetry off.

# isort: split
import onnxruntime
import timm
import torch
from onnxruntime.quantization import quantize_dynamic
from PIL import Image
from torchvision import transforms

from fbcc.data.entries import listed
from fbcc.learning.predict import predict
from fbcc.model import folder as model_folder
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage.workspace import Workspace

model, files = model_folder.load(Path(sys.argv[1])), listed(sys.argv[2])[:: int([*sys.argv, 1][3])]
settings, teacher = model.settings.teacher, model.backbone.network
size = {"img_size": settings.input_size} if settings.pretrained.startswith("vit") else {}
network = timm.create_model(settings.pretrained, pretrained=True, num_classes=0, **size).eval()
prepare = transforms.Compose(
    [
        transforms.Resize(settings.input_size),
        transforms.CenterCrop(settings.input_size),
        transforms.ToTensor(),
        transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]),
    ]
)
times, answers = {}, {}


@torch.no_grad()
def plain(some: list[Path]) -> None:
    for first in range(0, len(some), 32):
        network(torch.stack([prepare(Image.open(file).convert("RGB")) for file in some[first : first + 32]]))


def clusters(some: list[Path], **options) -> torch.Tensor:
    predictions = predict(model, some, ScaleSettings(workers=0), **options)
    return torch.tensor([prediction.cluster for prediction in predictions.values()])


def measure(name: str, work) -> None:
    work(files[:8])
    started = time.perf_counter()
    answers[name], times[name] = work(files), time.perf_counter() - started
    same = "" if name == "plain" else f", {(answers[name] == answers['fbcc']).float().mean():.1%} the same clusters"
    print(f"{name}: {len(files) / times[name]:.1f} images/s, {times['plain'] / times[name]:.2f}x{same}")


with tempfile.TemporaryDirectory() as scratch:
    print(f"{len(files)} images, {len(model.table.clusters)} clusters, {settings.pretrained}")
    measure("plain", plain)
    measure("fbcc", clusters)
    workspace = Workspace(Path(scratch, "workspace"))
    clusters(files, remember_in=workspace)
    measure("fbcc --remember, again", lambda some: clusters(some, remember_in=workspace))
    measure("fbcc --fast", lambda some: clusters(some, fast=True))

    example = torch.rand(2, 3, model.shape.size, model.shape.size)
    torch.onnx.export(
        teacher,
        (example,),
        f"{scratch}/float32",
        dynamo=False,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": [0], "y": [0]},
    )
    quantize_dynamic(f"{scratch}/float32", f"{scratch}/int8", ["MatMul"], per_channel=True, reduce_range=True)
    for kind in ["float32", "int8"] if size else ["float32"]:  # Only a transformer is made of matrix products.
        session = onnxruntime.InferenceSession(f"{scratch}/{kind}")
        teacher.forward = lambda images, session=session: torch.tensor(session.run(None, {"x": images.numpy()})[0])
        measure(f"ONNX Runtime, {kind}", clusters)
