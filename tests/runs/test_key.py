"""The same name gives the same work, or is refused."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbcc
from fbcc.data.cutting import cut_stream, list_drawable
from fbcc.data.reader import DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.planted import picture, points, write_pictures
from tests.support import tiny

LABELS = np.repeat(range(8), 20)
SEARCH = {
    "trials": 1,
    "select": {"top": 1, "seeds": 1, "rounds": 1, "floor": False},
    "space": {"method.student": ["small", "tiny"]},
}
STUDY = {"seeds": 1, "variants": {"only": {}}}


@pytest.fixture
def rows_file(tmp_path):
    np.savez(tmp_path / "rows.npz", embeddings=points(range(8)), labels=LABELS)
    return tmp_path / "rows.npz"


def settings_for(file):
    data = {"data.path": file, "data.tasks": [2, 2], "train.epochs": 1, "method.split": "features"}
    return data | {"base": "features", "scale.workers": 0, "tracking.enabled": False, "name": "one"}


def replace_classes(file, classes):
    rows = points(range(8))
    rows[np.isin(LABELS, classes)] += 0.5
    np.savez(file, embeddings=rows, labels=LABELS)


@pytest.mark.parametrize(("command", "design"), [(fbcc.tune, SEARCH), (fbcc.ablate, STUDY)], ids=["search", "study"])
def test_an_edit_of_images_that_only_another_seed_would_draw_is_refused(command, design, rows_file, tmp_path):
    def run(file):
        return command(design, settings_for(file), workspace=tmp_path / "work")

    first = run(rows_file)
    assert run(shutil.copy(rows_file, tmp_path / "moved.npz"))["outcome"][0] == first["outcome"][0]

    data = {"data.name": "embeddings", "data.path": rows_file, "data.tasks": [2, 2]}
    reader = DatasetReader(DataSettings(**{key[5:]: value for key, value in data.items()}), tmp_path)
    streams = [cut_stream(reader, DataSettings(tasks=[2, 2], draw=draw)) for draw in (None, int(command is fbcc.tune))]
    drawn = {label for stream in streams for task in stream.tasks for label in task.scored.labels}
    replace_classes(rows_file, [min(set(range(8)) - drawn)])
    with pytest.raises(fbcc.BadInput, match="the data that its seeds draw from was edited"):
        run(rows_file)


def test_a_stored_rerun_is_refused_by_its_own_stream_where_the_search_recorded_no_more(rows_file, tmp_path):
    """Earlier releases recorded only each run's stream."""
    search = SEARCH | {"select": {"top": 1, "seeds": 3, "rounds": 1, "floor": False}}
    fbcc.tune(search, settings_for(rows_file), workspace=tmp_path)
    for file in tmp_path.rglob("code.json"):
        file.unlink()
    replace_classes(rows_file, [4, 5, 6, 7])
    with pytest.raises(fbcc.BadInput, match=r"trial-000-seed-\d cannot resume, because the data's fingerprint"):
        fbcc.tune(search, settings_for(rows_file), workspace=tmp_path)


def test_a_photo_beyond_the_cap_counts_only_if_a_seed_can_draw_it(tmp_path):
    for kind in range(2):
        write_pictures(tmp_path / "photos" / str(kind), [kind], count=8)

    def digests():
        words = ["data.name=folder", f"data.path={tmp_path / 'photos'}", "data.tasks=1", "data.per_class=4"]
        configs = [tiny(*words, f"data.redraw_cap={redraws}") for redraws in (False, True)]
        return np.array([Streams(Workspace(tmp_path)).make_key(config, drawn=True).drawable for config in configs])

    changed = []
    for file in sorted(tmp_path.glob("photos/0/*")):
        before = digests()
        picture(0, 100 + len(changed)).save(file)
        changed.append(digests() != before)
    assert np.sum(changed, axis=0).tolist() == [4, 8]


@given(
    st.fixed_dictionaries(
        {
            "tasks": st.sampled_from([2, [2, 2], [["3", "5"], ["1"]]]),
            "class_order": st.sampled_from(["auto", "label", "shuffled"]),
            "per_class": st.sampled_from([None, 12]),
            "redraw_cap": st.booleans(),
            "holdout": st.sampled_from([0, 0.4]),
            "recurring": st.sampled_from([0, 0.5]),
            "draw": st.none() | st.integers(0, 50),
        }
    )
)
def test_no_seed_draws_an_image_that_the_key_leaves_out(choices):
    settings = DataSettings(**choices)
    reader = DatasetReader(settings, cache=None)
    drawable = reader.read(np.array(list_drawable(reader.source, settings.model_copy(update={"draw": None}))))
    assert set(np.concatenate(cut_stream(reader, settings).list_arrays())) <= set(drawable)


def test_variants_are_the_same_computation_by_their_data_and_not_by_its_path(rows_file, tmp_path):
    copy, edited = (shutil.copy(rows_file, tmp_path / name) for name in ("copy.npz", "edited.npz"))
    replace_classes(edited, [7])
    streams = Streams(Workspace(tmp_path))
    configs = [
        tiny("data.name=embeddings", f"data.path={file}", "data.tasks=[2,2]") for file in (rows_file, copy, edited)
    ]
    original, of_copy, of_edited = (streams.make_key(config, drawn=True).digest_prefix(2) for config in configs)
    assert original == of_copy != of_edited
