"""Pretrained teachers, from timm or a weights file, with the preprocessing that they were trained for."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fbcc.basics.errors import BadInput
from fbcc.config.keys import did_you_mean
from fbcc.networks.encoder import Encoder
from fbcc.networks.weights_files import load_weights_file

WEIGHT_FILES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")

OFFLINE_HINT = (
    "without a network, fetch model.safetensors from huggingface.co/timm/{name} elsewhere, "
    "and add teacher.arch={name} teacher.pretrained=model.safetensors"
)

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _check_timm_name(name: str) -> None:
    import timm

    # This also keeps out timm's `hf-hub:` and `local-dir:` names, which a model folder must not be able to follow.
    if ":" in name or not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        hint = did_you_mean(name, ["small", *timm.list_pretrained()])
        raise BadInput(f"the teacher {name} is not a timm model.{hint}")


def build_timm_network(name: str, size: int, **options: Any) -> Encoder:
    import timm

    _check_timm_name(name)
    try:
        network = timm.create_model(name, num_classes=0, img_size=size, **options)
    except TypeError:  # Only networks with position embeddings take a size.
        network = timm.create_model(name, num_classes=0, **options)
    width: Any = getattr(network, "head_hidden_size", None) or network.num_features
    return Encoder(network, width)


class Preprocessing(nn.Module):
    """A checkpoint's central crop, scaling and normalisation, for images in [0, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: dict[str, Any], size: int, *, crop: bool = True):
        super().__init__()
        self.size = size
        self.crop = (config.get("crop_pct") or 1.0) if crop else 1.0
        self.mode = "bicubic" if config.get("interpolation") == "bicubic" else "bilinear"
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name])[:, None, None])

    def extra_repr(self) -> str:
        return f"size={self.size}, crop={self.crop}, mode={self.mode}"

    def forward(self, images: Tensor) -> Tensor:
        uncropped = int(self.size / self.crop)
        if images.shape[-1] != uncropped:
            images = interpolate(images, uncropped, mode=self.mode, antialias=images.shape[-1] > uncropped).clamp(0, 1)
        margin = round((uncropped - self.size) / 2)
        return (images[:, :, margin : margin + self.size, margin : margin + self.size] - self.mean) / self.std


class PretrainedEncoder(Encoder):
    """A timm network behind its preprocessing.

    It is built with random weights, so that opening a stored model needs neither a download nor the original file.
    """

    network: nn.Sequential

    def __init__(self, name: str, file: str | None, input_size: int | None, *, crop: bool = True):
        import timm

        _check_timm_name(name)
        config = vars(timm.get_pretrained_cfg(name))
        size = input_size or config["input_size"][-1]
        bare = build_timm_network(name, size)
        super().__init__(nn.Sequential(Preprocessing(config, size, crop=crop), bare.network), bare.width)
        self.name, self.file, self.input_size = name, file, size

    def fetch_weights(self) -> None:
        network = self.network[1]
        if self.file:
            return load_weights_file(network, Path(self.file), self.name)
        try:
            network.load_state_dict(
                build_timm_network(self.name, self.input_size, pretrained=True).network.state_dict()
            )
        except Exception as error:  # A download can fail in many ways.
            hint = OFFLINE_HINT.format(name=self.name)
            raise BadInput(f"cannot load teacher.pretrained={self.name} ({hint}): {str(error)[:300]}") from error


def fetch_weights(model: nn.Module) -> None:
    """Load the weights of a new model's pretrained encoders. A stored model holds its own."""
    for module in model.modules():
        if isinstance(module, PretrainedEncoder):
            module.fetch_weights()
