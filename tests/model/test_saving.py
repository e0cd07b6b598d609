"""`save` loses nothing that a folder holds."""

import pytest

from fbcc import BadInput, ContinualClusterer
from tests.planted import points


def new_model():
    return ContinualClusterer(3, "embeddings").fit(points([0, 1, 2]))


def test_a_model_is_saved_again_after_its_own_changes(tmp_path):
    model = new_model()
    for change in (lambda: model, lambda: model.name(0, "a"), model.undo, lambda: model.partial_fit(points([3, 4, 5]))):
        change().save(tmp_path)
        assert ContinualClusterer.load(tmp_path).info() == model.info()


def test_another_model_is_replaced_only_on_request(tmp_path):
    new_model().name(0, "first").save(tmp_path)
    with pytest.raises(BadInput, match="holds another model"):
        new_model().save(tmp_path)
    assert ContinualClusterer.load(tmp_path).names_[0] == "first"
    new_model().save(tmp_path, overwrite=True)
    assert ContinualClusterer.load(tmp_path).names_[0] is None


@pytest.mark.parametrize("own_changes", [0, 1, 2])
def test_a_change_made_since_loading_is_not_lost(tmp_path, own_changes):
    new_model().save(tmp_path)
    stale = ContinualClusterer.load(tmp_path)
    ContinualClusterer.load(tmp_path).name(0, "theirs").save(tmp_path)
    for number in range(own_changes):
        stale.name(number, f"mine {number}")
    with pytest.raises(BadInput, match=r"a change that this copy lacks \(name: cluster 0 is now theirs\)"):
        stale.save(tmp_path)


def test_another_programs_file_is_never_replaced(tmp_path):
    (tmp_path / "model.json").write_text('{"layers": []}')
    with pytest.raises(BadInput, match="not an fbcc model's"):
        new_model().save(tmp_path, overwrite=True)
