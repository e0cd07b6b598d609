import numpy as np
import pytest
import torch

from fbcc.data import rows as module
from fbcc.data.augment import AugmentSettings
from fbcc.data.rows import TaskRows
from tests.planted import points
from tests.support import CPU


def task_of(rows, **settings):
    return TaskRows(rows.astype(np.float32), AugmentSettings(**settings), CPU, seed=0, task=1)


@pytest.mark.parametrize("candidates", [5000, 60])
def test_the_second_view_is_another_row_of_the_same_kind(candidates, monkeypatch):
    monkeypatch.setattr(module, "MAX_CANDIDATES", candidates)
    (batch,) = task_of(5 + points([0, 1, 2], count=40), neighbours=8, dropout=0).iter_batches(1, 120)
    first, second = batch.views()
    assert torch.equal(first, batch.images) and torch.equal(first.argmax(dim=1), second.argmax(dim=1))
    assert (first != second).any(dim=1).all()
    assert 30 < len(second.unique(dim=0)) <= candidates


def test_each_view_loses_its_own_share_of_values():
    (batch,) = task_of(points([0, 1], count=200), neighbours=0, dropout=0.25).iter_batches(1, 400)
    first, second = batch.views() == 0
    assert float(first.float().mean()) == pytest.approx(0.25, abs=0.02)
    assert float((first & second).float().mean()) == pytest.approx(0.25**2, abs=0.02)
    assert torch.equal(batch.images, batch.view_sources[1])


@pytest.mark.parametrize(("rows", "neighbours"), [(2, 1), (12, 2), (400, 50)])
def test_a_small_task_has_fewer_neighbours(rows, neighbours):
    assert task_of(points([0], count=rows), neighbours=50).neighbours.shape == (rows, neighbours)
