"""What a user would write without fbcc: a timm loop that only computes the features of a folder's JPEG files.

Usage: python benchmarks/plain_timm.py TIMM_MODEL SIZE IMAGES
"""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms

name, size, files = sys.argv[1], int(sys.argv[2]), sorted(Path(sys.argv[3]).rglob("*.jpg"))
network = timm.create_model(name, pretrained=True, num_classes=0, img_size=size).eval()
prepare = transforms.Compose(
    [
        transforms.Resize(size),
        transforms.CenterCrop(size),
        transforms.ToTensor(),
        transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]),
    ]
)
with torch.no_grad():
    for first in range(0, len(files), 32):
        network(torch.stack([prepare(Image.open(file).convert("RGB")) for file in files[first : first + 32]]))
