"""`fbcc predict` with a frozen transformer: beside a plain timm loop, beside the processor's limit, and in int8.

Usage: python benchmarks/predicting.py MODEL IMAGES
IMAGES is a folder of JPEG files.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic
from torch.utils.flop_counter import FlopCounterMode

from fbcc.bench.sides import measure_matrix_rate
from fbcc.data.entries import list_entries
from fbcc.model import folder as model_folder
from fbcc.photos.prediction.predict import predict
from fbcc.runtime.placement import ScaleSettings

TURNS = 2
IN_INT8 = [("qkv", "proj", "fc1", "fc2"), ("qkv", "proj", "fc1"), ("fc1",)]
CPU = torch.device("cpu")

folder, images = sys.argv[1:]
model, files = model_folder.load(Path(folder)), list_entries(images)
teacher, network = model.settings.teacher, model.backbone.network


def timed(work: Callable, *arguments: object) -> tuple[float, object]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def clusters() -> np.ndarray:
    return np.array([each.cluster for each in predict(model, files, ScaleSettings(workers=0)).values()])


print(f"{len(files)} images, {len(model.table.clusters)} clusters, {teacher.pretrained}")
commands = {
    "plain timm": [Path(__file__).with_name("plain_timm.py"), teacher.pretrained, str(teacher.input_size), images],
    "fbcc predict": ["-m", "fbcc", "predict", folder, images],
}
for name, words in [*commands.items()] * TURNS:
    seconds, _ = timed(subprocess.check_output, [sys.executable, *words])
    print(f"{name}, the whole command: {seconds:.1f} s")

with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
    network(torch.zeros(1, *model.shape.dimensions))  # The counter cannot see into fused attention on a CPU.
exact_seconds, exact = timed(clusters)
pace = len(files) / exact_seconds
share = pace * counter.get_total_flops() / measure_matrix_rate(CPU, torch.float32)
print(f"predict, once loaded: {pace:.1f} images a second, {share:.0%} of the matrix-product rate")

for layers in IN_INT8:
    chosen = {name: per_channel_dynamic_qconfig for name, _ in network.named_modules() if name.endswith(layers)}
    chosen = {name: config for name, config in chosen.items() if ".blocks." in name}
    model.backbone.network = quantize_dynamic(deepcopy(network), chosen)
    seconds, found = timed(clusters)
    print(
        f"int8 in {', '.join(layers)}: {exact_seconds / seconds:.2f}x, {np.mean(found == exact):.1%} the same clusters"
    )
