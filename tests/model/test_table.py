import torch
from hypothesis import given
from hypothesis import strategies as st

from fbcc.assigners.base import Part
from fbcc.model import folder as model_folder
from fbcc.model.table import ClusterTable
from tests.support import stream_of, tiny, train


def test_a_cluster_of_several_parts_scores_their_sum_and_survives_storage(tmp_path):
    train(tmp_path)
    model, images = model_folder.load(tmp_path / "model"), torch.tensor(stream_of(tiny()).tasks[0].inputs) / 255
    scores, remoteness = model(images)
    model.table = model.table.with_destinations({5: 0}, model.assigner.parts, task=3)
    model_folder.save(model, tmp_path / "model")
    stored = model_folder.load(tmp_path / "model")
    assert stored.table == model.table
    assert [cluster.parts for cluster in stored.table.clusters] == [(0, 5), (1,), (2,), (3,), (4,)]
    probabilities = scores.softmax(dim=1)
    joined = stored(images)
    torch.testing.assert_close(joined.log_scores.softmax(dim=1)[:, 0], probabilities[:, 0] + probabilities[:, 5])
    torch.testing.assert_close(joined.remoteness[:, 0], remoteness[:, [0, 5]].amin(dim=1))


@given(st.lists(st.dictionaries(st.integers(0, 5), st.integers(0, 6) | st.none(), min_size=1), max_size=4))
def test_parts_take_their_images_wherever_they_move_and_no_number_returns(moves):
    parts = [Part(1, images=2**number) for number in range(6)]
    table = ClusterTable().with_destinations({part: part // 2 for part in range(6)}, parts, task=1)
    gone = set()
    for task, homes in enumerate(moves, 2):
        before, table = table, table.with_destinations(homes, parts, task)
        cluster_of = {part: cluster for cluster in table.clusters for part in cluster.parts}
        assert len(cluster_of) == sum(len(cluster.parts) for cluster in table.clusters)
        assert all(cluster.images == sum(2**part for part in cluster.parts) > 0 for cluster in table.clusters)
        for part, home in homes.items():
            if home is None:
                assert part not in cluster_of
            elif home < len(before.clusters):
                assert cluster_of[part].number == before.clusters[home].number
            else:
                assert cluster_of[part].task == task and cluster_of[part].number >= before.issued
        numbers = {cluster.number for cluster in table.clusters}
        assert not numbers & gone
        gone |= {cluster.number for cluster in before.clusters} - numbers


def test_a_part_whose_images_were_not_recorded_leaves_both_sizes_unknown():
    parts = [Part(1, images=3), Part(1, images=4), Part(1, images=5)]
    table = ClusterTable().with_destinations({0: 0, 1: 0, 2: 1}, parts, task=1)
    parts[1] = Part(1)
    assert [cluster.images for cluster in table.with_destinations({1: 1}, parts, task=2).clusters] == [None, None]
