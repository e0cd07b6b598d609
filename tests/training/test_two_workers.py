"""Two workers that share each batch train as one does."""

import pytest
import torch
import torch.distributed as dist

from tests.methods.variants import VARIANTS
from tests.support import last_trainer, on_rows, on_two_workers, tiny, trainers, without_batch_norm

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("two_workers")]
# Only FBCC's networks change again in a third task, which holds a second frozen student or drops the first.
DISTRIBUTED = {
    name: words if name.startswith("fbcc") else [*words, "data.tasks=[2,2]"]
    for name, words in VARIANTS.items()
    if not tiny(*words).method.single_worker_reason
}
ODD_BATCH = 15  # So the two workers' shares differ in size as well as content.


def gradients_of(module):
    return {name: parameter.grad for name, parameter in module.named_parameters() if parameter.grad is not None}


def one_step_in_task_3():
    def prepare(model):
        model.method.prototypes[:4] = torch.eye(4, 128)
        without_batch_norm(model)

    trainer = last_trainer(tiny("method.assignment=heads", "method.weights.old_heads=1"), prepare)
    batch = next(trainer.inputs.iter_batches(1, ODD_BATCH))
    trainer.method.train()
    trainer.step(batch)
    return batch.views(), trainer.losses, gradients_of(trainer.method)


def test_two_workers_take_the_views_losses_and_gradients_of_one_fbcc_step(tmp_path):
    first, second = on_two_workers(one_step_in_task_3, tmp_path)
    views, losses, gradients = one_step_in_task_3()
    assert (first[0].shape[1], second[0].shape[1]) == (7, 8)
    torch.testing.assert_close(torch.cat([first[0], second[0]], dim=1), views)
    for _, their_losses, their_gradients in (first, second):
        torch.testing.assert_close(their_losses, losses, atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(their_gradients, gradients, atol=1e-6, rtol=1e-3)


def states_held(words):
    """What the method holds after each task's training and at the end, and then the whole model's state."""
    states = []
    for trainer in trainers(tiny(*words, f"train.batch_size={ODD_BATCH}")):
        if trainer.epochs:
            trainer.run_epoch(1)
        state = trainer.method.state_dict()
        states.append({name: tensor.clone() for name, tensor in state.items() if ".running_" not in name})
        trainer.finish()
    return [*states, trainer.method.state_dict()], trainer.model.state_dict()


def gradients_from(state, words):
    """The gradients of two steps in the last task, from a given state, without batch statistics and without moving."""

    def prepare(model):
        model.end_task().load_state_dict(state)
        without_batch_norm(model)

    trainer = last_trainer(tiny(*words), prepare)
    if not trainer.learners:
        return {}
    for learner in trainer.learners.values():
        learner.optimiser.step = lambda: None
    for batch in list(trainer.inputs.iter_batches(1, ODD_BATCH))[:2]:
        trainer.step(batch)
    return gradients_of(trainer.model)


@pytest.fixture(scope="module")
def results_of_workers(tmp_path_factory):
    """Gives each worker's states and gradients for a variant. One pair of workers trains them all."""
    folder = tmp_path_factory.mktemp("workers")

    def train_every_variant():
        for name, words in DISTRIBUTED.items():
            states, whole = states_held(words)
            torch.save((whole, states, gradients_from(whole, words)), folder / f"{name}-{dist.get_rank()}.pt")

    on_two_workers(train_every_variant, folder)
    return lambda name: [torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_two_workers_stay_in_step_and_take_the_gradients_of_one(name, results_of_workers):
    (whole, *first), (_, *second) = results_of_workers(name)  # Only the first worker fits the parts.
    torch.testing.assert_close(first, second, atol=0, rtol=0)

    _, together = first
    alone = gradients_from(whole, DISTRIBUTED[name])
    assert bool(alone) == (not name.startswith(("kmeans", "pixels", "ceiling")))
    largest = max((float(gradient.abs().max()) for gradient in alone.values()), default=0)
    torch.testing.assert_close(together, alone, atol=1e-3 * largest, rtol=1e-2)


@pytest.mark.parametrize("words", [[*on_rows(), "method.weights.replay=1"], VARIANTS["ema-rows"]], ids=["fbcc", "ema"])
def test_two_workers_on_features_end_where_one_does(tmp_path, words):
    def final_weights():
        for trainer in trainers(tiny(*words, "method.assignment=gaussians")):
            trainer.run_epoch(1)
            trainer.finish()
        return trainer.model.state_dict()

    first, _ = on_two_workers(final_weights, tmp_path)
    torch.testing.assert_close(first, final_weights(), atol=1e-3, rtol=1e-3)
