from dataclasses import replace

import torch

from fbcc.model import folder as model_folder
from tests.support import stream_of, tiny, train


def test_a_cluster_of_several_parts_scores_their_sum_and_survives_storage(tmp_path):
    train(tmp_path)
    model, images = model_folder.load(tmp_path / "model"), torch.tensor(stream_of(tiny()).tasks[0].images) / 255
    scores, remoteness = model(images)
    first, *between, last = model.table.clusters
    model.table = replace(model.table, clusters=(replace(first, parts=(0, 5), name="joined"), *between))
    model_folder.save(model, tmp_path / "model")
    stored = model_folder.load(tmp_path / "model")
    assert stored.table == model.table and last.number == 5
    probabilities = scores.softmax(dim=1)
    torch.testing.assert_close(
        stored(images).log_scores.softmax(dim=1)[:, 0], probabilities[:, 0] + probabilities[:, 5]
    )
    torch.testing.assert_close(stored(images).remoteness[:, 0], remoteness[:, [0, 5]].amin(dim=1))
    stored.start_task(2)
    assert [cluster.number for cluster in stored.table.clusters] == [0, 1, 2, 3, 4, 6, 7]
