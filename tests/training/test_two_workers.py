import os

import pytest
import torch
import torch.distributed as dist

from fbcc.model.model import Model
from fbcc.training.task import TaskTrainer
from tests.support import CPU, stream_of, tiny, without_batch_norm

pytestmark = pytest.mark.slow


def one_step_in_task_3():
    """An odd batch, so the two workers' shares differ in size as well as content."""
    config = tiny("method.assignment=heads", "method.weights.old_heads=1")
    stream = stream_of(config)
    model = Model(config, stream.shape, [2, 2, 2])
    method = model.method
    method.prototypes[:4] = torch.eye(4, 128)
    without_batch_norm(method)
    trainer = TaskTrainer(model, stream.tasks[2].images, CPU)
    batch = next(trainer.images.epoch(1, 15))
    method.train().step(batch, trainer.learners)
    losses = {name: loss for learner in trainer.learners.values() for name, loss in learner.losses.items()}
    return batch.views(), losses, {name: p.grad for name, p in method.named_parameters() if p.grad is not None}


def worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(one_step_in_task_3(), folder / f"{rank}.pt")


def test_two_workers_equal_one(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    views, losses, gradients = one_step_in_task_3()
    assert (first[0].shape[1], second[0].shape[1]) == (7, 8)
    torch.testing.assert_close(torch.cat([first[0], second[0]], dim=1), views)
    for _, their_losses, their_gradients in (first, second):
        torch.testing.assert_close(their_losses, losses, atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(their_gradients, gradients, atol=1e-6, rtol=1e-3)
