"""Outputs and sorted folders never cost a user a file."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbcc import BadInput
from fbcc.photos.prediction import sorting
from fbcc.storage import outputs


@given(st.lists(st.text(max_size=200) | st.sampled_from(["..", "a/b", "A_b", "/etc", "Unfamiliar", "CON", "."])))
def test_no_name_leads_outside_or_into_another_clusters_folder(labels):
    names = list(sorting.make_folder_names(dict(enumerate(labels))).values())
    assert len({name.casefold() for name in [*names, "unfamiliar"]}) == len(labels) + 1
    assert all(name.strip(".") and not {"/", "\\", "\0"} & set(name) and len(name.encode()) < 255 for name in names)


def contents(folder):
    """With a link's marked, and an empty folder as None."""
    return {
        str(path.relative_to(folder)): "link to " * path.is_symlink() + path.read_text() if path.is_file() else None
        for path in folder.rglob("[!.]*")
        if not (path.is_dir() and any(path.iterdir()))
    }


def write_files(folder, **texts):
    """Each is called 1.jpg, in a folder of its own."""
    for name, text in texts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "1.jpg").write_text(text)
    return [folder / name / "1.jpg" for name in texts]


SORTS = st.tuples(st.lists(st.sampled_from(["cats", "dogs", "owls", None]), min_size=4, max_size=4), st.booleans())


@given(st.lists(SORTS, min_size=2, max_size=3))
def test_sorting_again_ends_as_a_fresh_sort_and_leaves_the_users_files(tmp_path_factory, sorts):
    home = tmp_path_factory.mktemp("sorting")
    files = write_files(home, a="a", b="b", c="c", twin="c")
    for target in ("again", "fresh"):
        write_files(home / target, cats="my own")
    for names, copy in sorts:
        places = [(file, name) for file, name in zip(files, names, strict=True) if name]
        sorting.sort_into(home / "again", places, copy=copy)
    sorting.sort_into(home / "fresh", places, copy=copy)
    assert contents(home / "again") == contents(home / "fresh")
    expected = ["my own", *("link to " * (not copy) + file.read_text() for file, _ in places)]
    assert sorted(contents(home / "again").values()) == sorted(expected)


def test_a_copy_stays_if_it_was_edited_or_is_the_last_one(tmp_path, caplog):
    files = write_files(tmp_path, edited="e", deleted="d", moved="m")
    sorting.sort_into(tmp_path / "out", [(file, file.parent.name) for file in files], copy=True)
    (tmp_path / "out/edited/1.jpg").write_text("retouched")
    files[1].unlink()
    moved = files[2].rename(tmp_path / "2.jpg")
    sorting.sort_into(tmp_path / "out", [(moved, "new")], copy=True)
    assert contents(tmp_path / "out") == {"edited/1.jpg": "retouched", "deleted/1.jpg": "d", "new/2.jpg": "m"}
    assert "Kept 2 sorted files" in caplog.text


def test_originals_within_the_sorted_folder_are_never_taken_for_copies(tmp_path):
    files = write_files(tmp_path, a="same", b="same")
    for names in ("ab", "ba", "cc"):
        sorting.sort_into(tmp_path, list(zip(files, names, strict=True)), copy=True)
    assert sorted(contents(tmp_path)) == ["a/1.jpg", "b/1.jpg", "c/1-2.jpg", "c/1.jpg"]
    with pytest.raises(BadInput, match="belongs to the sort"):
        sorting.sort_into(tmp_path, [(tmp_path / "c/1.jpg", "d")], copy=True)


def test_a_folder_sorted_without_a_manifest_is_taken_over_only_if_nothing_would_be_in_two_places(tmp_path):
    (file,), target = write_files(tmp_path, a="a"), tmp_path / "out"
    (target / "cats").mkdir(parents=True)
    (target / "cats/1.jpg").symlink_to(file)
    with pytest.raises(BadInput, match="two places"):
        sorting.sort_into(target, [(file, "dogs")], copy=False)
    for name in ("cats", "dogs"):
        sorting.sort_into(target, [(file, name)], copy=False)
    assert contents(target) == {"dogs/1.jpg": "link to a"}

    (target / "owls").symlink_to(tmp_path / "a")
    with pytest.raises(BadInput, match="in the way"):
        sorting.sort_into(target, [(file, "owls")], copy=False)
    with pytest.raises(BadInput, match="read twice"):
        sorting.require_outside_sources(target / "owls/sorted", [tmp_path / "a"])


def test_an_output_replaces_only_an_unchanged_earlier_one(tmp_path):
    def check(*names):
        outputs.require_safe([tmp_path / name for name in names], tmp_path / "m")

    for name in ("unchanged.csv", "edited.csv"):
        outputs.write(tmp_path / name, b"first")
        outputs.write(tmp_path / name, b"second")
    for name, content in {"a.jpg": "photo", "empty": "", "edited.csv": "first"}.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "link.csv").symlink_to("a.jpg")
    os.mkfifo(tmp_path / "pipe")
    check("new", "empty", "unchanged.csv", "m/table.csv")
    for names in ("a.jpg", "edited.csv", "link.csv", "pipe", "m", "m/model.json", "m/.lock", "x x"):
        with pytest.raises(BadInput):
            check(*names.split())
    with pytest.raises(BadInput, match="has changed"):
        outputs.write(tmp_path / "edited.csv", b"third")
