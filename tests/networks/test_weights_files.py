"""Weights files as trainers write them."""

import argparse

import pytest
import timm
import torch

from fbcc import BadInput
from fbcc.networks.backbone import Backbone
from fbcc.networks.teachers import TeacherSettings
from tests.support import tiny


def weights_of(name, seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model(name, **options).state_dict()


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def load(file, content, arch="test_resnet"):
    torch.save(content, file)
    teacher = TeacherSettings(arch=arch, pretrained=str(file), input_size=32)
    return Backbone.new(teacher, 3, 32, seed=0).network.network[1].state_dict()


RIGHT, OTHER = weights_of("test_resnet"), weights_of("test_resnet", seed=1)
HEAD = {"0.weight": torch.ones(2, 2)}
CHECKPOINTS = {
    "moco.pth.tar": {"epoch": 9, "state_dict": under("module.encoder_k.", OTHER) | under("module.encoder_q.", RIGHT)},
    "dino.pth": {
        "student": under("module.backbone.", OTHER),
        "teacher": under("backbone.", RIGHT) | under("head.", HEAD),
        "args": argparse.Namespace(lr=1),
    },
    "lightning.ckpt": {
        "state_dict": under("backbone.", RIGHT) | under("momentum_backbone.", OTHER) | under("projector.", HEAD)
    },
    "swav.pth": under("module.", RIGHT | under("projection_head.", HEAD) | under("prototypes.", HEAD)),
    "compiled.pt": {"model": under("_orig_mod.", RIGHT)},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_the_network_is_found_in_a_trainers_checkpoint(tmp_path, name):
    loaded = load(tmp_path / name, CHECKPOINTS[name])
    assert all(tensor.equal(RIGHT[key]) for key, tensor in loaded.items())


def test_a_deeper_network_is_not_loaded_as_a_shallower_one(tmp_path):
    with pytest.raises(BadInput, match=r"would go unused: layer1.2.* Set teacher.arch"):
        load(tmp_path / "w.pth", weights_of("resnet34"), arch="resnet18")


@pytest.mark.parametrize(
    ("name", "side"), [("vit_tiny_patch16_224", 176), ("vit_small_patch14_dinov2", 168), ("resnet18", 168)]
)
def test_a_transformer_sees_whole_patches(name, side):
    config = tiny(f"teacher.pretrained={name}", "teacher.input_size=168").with_whole_patches()
    assert config.teacher.input_size == side
