"""Every method and assigner keeps its tensors on one device: a pretend one everywhere, and a GPU where there is one."""

from contextlib import nullcontext, suppress

import pytest
import torch

from fbcc.model import folder as model_folder
from fbcc.model import prediction
from fbcc.model.model import Model
from fbcc.training import loop
from tests.methods.test_contract import VARIANTS, Stop
from tests.support import stream_of, tiny
from tests.training.pretend import pretending

CASES = VARIANTS | {"frozen": ["teacher.arch=test_resnet", "teacher.input_size=32"]}
CASES |= {
    f"{name}-recurring": [*CASES[name], "data.recurring=1", "data.clusters=auto"] for name in ("frozen", "fbcc-carried")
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


@pytest.mark.parametrize("kind", ["pretend", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CASES)
def test_it_trains_resumes_and_predicts_on_a_device(name, kind, tmp_path, request, monkeypatch):
    monkeypatch.setattr("fbcc.assigners.carried.PROBES", 64)
    weights = [f"teacher.pretrained={request.getfixturevalue('weights_file')}"] if "frozen" in name else []
    config = tiny(*CASES[name], *weights, *BRIEF)
    stream = stream_of(config)

    def stop(event):
        if event.position == (len(stream.tasks), 2):
            raise Stop

    # Images are kept on the device if they fit there. The run resumes as if they no longer did.
    for images_fit, observe in ((True, stop), (False, lambda event: None)):
        with pretending(images_fit) if kind == "pretend" else nullcontext(torch.device(kind)) as device, suppress(Stop):
            model = Model.new(config.planned_for(stream), stream.shape, scored=True)
            returned = loop.train(model, stream, tmp_path / "checkpoints", device, observe)
            assert {each.device for each in returned.weights.values()} == {torch.device("cpu")}  # For any driver.
            model_folder.save(model, tmp_path / "model")
            loaded = model_folder.load(tmp_path / "model").move_to(device)
            found = prediction.predict_entries(loaded, list(stream.tasks[0].images[:4]))
    assert len(found) == 4
