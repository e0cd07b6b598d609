"""The fast path computes what the plain one does."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from fbcc.basics.errors import BadInput
from fbcc.bench.plain import PlainStep
from fbcc.config.layers import load_preset
from fbcc.config.reading import parse_overrides
from fbcc.data.images.shape import Shape
from fbcc.networks.backbone import Backbone
from fbcc.networks.encoder import Encoder
from fbcc.networks.pretrained import build_timm_network
from fbcc.networks.shortcuts import take_shortcuts
from fbcc.networks.small_maps import Geometry, convolve_with_waves
from fbcc.runs.config import make_config
from tests.planted import picture
from tests.support import CPU, tiny, trainer_on, untrained_model

DEVICES = [CPU, pytest.param(torch.device("cuda"), marks=pytest.mark.gpu)]
IMAGES = np.stack([np.asarray(picture(index % 6, index, 32)).transpose(2, 0, 1) for index in range(64)])
SMALL = ["teacher.arch=small", "method.student=small"]


def in_task_3(*words):
    config = make_config(load_preset("paper-cifar10") | parse_overrides(["train.batch_size=16", *words]))
    model = untrained_model(config, [2, 2, 2], Shape(3, 32))
    model.method.prototypes[:4] = torch.eye(4, 128)
    return model.train()


def gradients(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([1, 2, 3, 5, 7]), st.integers(1, 3), st.integers(0, 3))
def test_shortcuts_are_exact(height, width, kernel, stride, padding):
    torch.manual_seed(0)
    for size in {(height, width), (height, height), (1, 1), (2, 2)}:
        if min(size) + 2 * padding < kernel:
            continue
        stock = nn.Sequential(nn.Conv2d(3, 4, kernel, stride, padding), nn.ReLU(), nn.MaxPool2d(3, 2, 1)).double()
        take_shortcuts(Encoder(fast := deepcopy(stock), 4))
        maps = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
        results = [
            (output, torch.autograd.grad(output.square().sum(), [maps, *network.parameters()]))
            for network in (stock, fast)
            for output in [network(maps)]
        ]
        torch.testing.assert_close(*results)
        assert fast.state_dict().keys() == stock.state_dict().keys() and type(fast[1]) is nn.MaxPool2d


@given(st.integers(1, 8), st.sampled_from([1, 2, 3, 5]), st.integers(1, 3), st.integers(0, 3))
def test_waves_compute_any_convolution(side, kernel, stride, padding):
    assume(side + 2 * padding >= kernel)
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, kernel, stride, padding).double()
    maps = torch.randn(2, 3, side, side, dtype=torch.float64)
    pixels, taps = maps.permute(0, 2, 3, 1), layer.weight.permute(0, 2, 3, 1)
    outputs = convolve_with_waves(pixels, taps, layer.bias, Geometry(side, kernel, stride, padding))
    torch.testing.assert_close(outputs.permute(0, 3, 1, 2), layer(maps))


@pytest.mark.parametrize(("channels", "side", "largest_share"), [(64, 8, 0.7), (128, 4, 0.4), (256, 2, 0.5)])
def test_a_resnets_convolutions_give_the_same_gradients_for_fewer_operations(channels, side, largest_share):
    torch.manual_seed(0)
    stock = nn.Conv2d(channels, channels, 3, padding=1)
    take_shortcuts(Encoder(fast := deepcopy(stock), channels))
    maps, results, operations = torch.randn(64, channels, side, side, requires_grad=True), [], []
    for layer in (stock, fast):
        with FlopCounterMode(display=False) as counter:
            outputs = layer(maps)
        operations.append(counter.get_total_flops())
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), [maps, layer.weight])])
    assert operations[1] < largest_share * operations[0]
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(("pooling", "saves"), [("token", True), ("avg", False), ("map", False)])
def test_a_frozen_transformer_gives_the_same_features_for_fewer_operations(pooling, saves):
    stock = build_timm_network("test_vit", 64, global_pool=pooling).eval()
    images, features, operations = torch.rand(3, 3, 64, 64), [], []
    for network in (stock, Backbone(deepcopy(stock)).network):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            features.append(network.requires_grad_(False)(images))
        operations.append(counter.get_total_flops())
    torch.testing.assert_close(*features)
    assert (operations[1] < operations[0]) == saves


def test_shortcuts_leave_alone_what_may_run_its_layers_in_another_order():
    class ResNet(nn.Sequential):
        def forward(self, maps):
            return self[1](maps)

    lookalike, users = ResNet(nn.ReLU(), nn.MaxPool2d(2)), nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(1, 1, 1))
    take_shortcuts(nn.ModuleList([Encoder(lookalike, 1), Encoder(users, 1, stock=False)]))
    assert [type(layer) for layer in (*lookalike, *users)] == [nn.ReLU, nn.MaxPool2d] * 2 + [nn.Conv2d]


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize(
    ("precision", "losses_within", "gradients_within"), [("float32", 1e-3, 1e-2), ("bfloat16", 0.02, 0.25)]
)
def test_the_fast_step_gives_the_plain_steps_losses_and_gradients(
    device, precision, losses_within, gradients_within, monkeypatch
):
    """On the paper's networks. Batch statistics and dropout are fixed, because one pass for both views changes them."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = in_task_3(f"train.precision={precision}")
    method = model.method
    plain = PlainStep(deepcopy(method).to(device))
    trainer = trainer_on(model, IMAGES, device=device)
    batch = next(trainer.inputs.iter_batches(1, 16))
    for each in (method, plain.method):
        each.eval()
    expected = plain(list(batch.views()))
    trainer.step(batch)
    torch.testing.assert_close(trainer.losses, expected, rtol=losses_within, atol=0)
    for name in ("teacher", "student", "predictors"):
        fast, slow = (gradients(getattr(each, name)) for each in (method, plain.method))
        assert (fast - slow).norm() < gradients_within * slow.norm()


def test_a_step_never_reads_a_value_back():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation)
            return operation(*args, **(kwargs or {}))

    model = in_task_3("method.weights.old_heads=1")
    trainer, seen = trainer_on(model, IMAGES), set()
    batch = next(trainer.inputs.iter_batches(1, 8))
    with Watch():
        trainer.step(batch)
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert torch.ops.aten._fused_adam_.default in seen
    assert [operation for operation in seen if waiting & set(operation.tags)] == []


@pytest.mark.slow
def test_each_phase_compiles_into_one_graph_once(monkeypatch):
    """The paper's teacher takes every shortcut. Its three students would only take longer to trace than small ones."""
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda step, **options: real(step, backend=backend, **options))
    models = [in_task_3("method.student=small", f"train.compile={on}") for on in ("false", "true")]
    eager, compiled = (trainer_on(model, IMAGES[:32]) for model in models)
    assert compiled.run_epoch(1).losses == pytest.approx(eager.run_epoch(1).losses)
    assert len(graphs) == 3  # The teacher's phase, the student's, and the list of their losses.


@pytest.mark.gpu
@pytest.mark.parametrize("words", [["train.cuda_graph=true"], ["train.cuda_graph=true", "train.compile=true"]])
def test_a_captured_step_trains_like_an_eager_one(words):
    losses = []
    for extra in ([], words):
        model = in_task_3(*SMALL, "train.precision=float32", *extra)
        trainer = trainer_on(model, IMAGES, device=torch.device("cuda"))
        losses.append([trainer.run_epoch(epoch).losses for epoch in (1, 2, 3)][-1])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_capture_is_refused_on_several_workers():
    with pytest.raises(BadInput, match="cuda_graph cannot capture"):
        tiny("train.cuda_graph=true", "scale.workers=2")
