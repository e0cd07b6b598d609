"""Every method and assigner keeps its tensors on one device: a pretend one everywhere, and a GPU where there is one."""

from contextlib import nullcontext, suppress

import pytest
import torch

from fbcc.model import folder as model_folder
from fbcc.model import prediction
from tests.methods.variants import VARIANTS
from tests.support import CPU, Stop, as_words, frozen_teacher, run_loop, stop_at, tiny, training_images
from tests.training.pretend import pretending

pytestmark = pytest.mark.usefixtures("few_drift_probes")
RECURRING = ["data.recurring=1", "data.clusters=auto"]
CASES = VARIANTS | {
    "frozen": [],
    "frozen-recurring": RECURRING,
    "fbcc-recurring": [*VARIANTS["fbcc"], *RECURRING],
}
BRIEF = ["data.tasks=[2,2]", "data.per_class=10", "train.checkpoint_seconds=0"]


def test_the_pretend_device_refuses_what_a_gpu_would():
    with pretending(True) as device:
        there, here = torch.ones(2, device=device), torch.ones(2)
        assert ((there * here.sum())[torch.tensor([0])].device, there.cpu().device) == (device, here.device)
        for wrong in (
            lambda: there + here,
            there.numpy,
            lambda: here[there.long()],
            lambda: torch.cat([there, here[:0]]),
        ):
            with pytest.raises((RuntimeError, TypeError)):
                wrong()
        layer = torch.nn.Linear(2, 2).to(device)
        layer(there).sum().backward()
        assert layer.weight.grad.device == device


def predictions(folder, images, device):
    model = model_folder.load(folder / "model").move_to(device)
    return prediction.predict_arrays(model, list(images))


@pytest.mark.parametrize("kind", ["pretend", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CASES)
def test_it_trains_and_resumes_on_a_device_and_predicts_there_as_on_the_cpu(
    name, kind, tmp_path, weights_file, monkeypatch
):
    def on_device(*, images_fit):
        return pretending(images_fit) if kind == "pretend" else nullcontext(torch.device(kind))

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    teacher = as_words(frozen_teacher(weights_file)) if name.startswith("frozen") else []
    config = tiny(*CASES[name], *teacher, *BRIEF)
    images = training_images(config, 1)[:8]

    # Images are kept on the device if they fit there. The run resumes as if they no longer did.
    last_task = 1 if config.method.offline else 2
    with on_device(images_fit=True) as device, suppress(Stop):  # A method without epochs runs to its end.
        run_loop(tmp_path, config, stop_at((last_task, 2)), device=device)
    with on_device(images_fit=False) as device:
        checkpoint = run_loop(tmp_path, config, device=device)
        assert {tensor.device for tensor in checkpoint.weights.values()} == {CPU}  # The driver may have no GPU.
        there = predictions(tmp_path, images, device)

    here = predictions(tmp_path, images, CPU)
    assert len(there) == len(images)
    assert [row.confidence for row in there] == pytest.approx([row.confidence for row in here], abs=0.01)
    # Between two clusters that are about as likely, another device's rounding may decide otherwise.
    assert all(
        ours.cluster == theirs.cluster for ours, theirs in zip(here, there, strict=True) if ours.confidence > 0.51
    )
