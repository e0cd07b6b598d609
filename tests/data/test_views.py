"""Views of rows: those that a backbone embeds, those that a file brings, and whitening against them."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.config.reading import parse_overrides
from fbcc.data.augment import AugmentSettings, Recipe
from fbcc.data.embedder import map_here
from fbcc.data.rows import TaskRows
from fbcc.data.views import choose_viewed, make_view
from fbcc.networks.whitening import Whitening
from fbcc.runs.streams import Streams
from fbcc.runtime.placement import ScaleSettings
from fbcc.runtime.session import acquire_machines, make_mapper
from fbcc.storage.workspace import Workspace
from tests.planted import picture, points, with_nuisance, write_pictures
from tests.support import CPU, LOCAL, as_words, frozen_teacher, tiny

BRIEF = [*LOCAL, "data.tasks=2", "teacher.width=32", "train.batch_size=32", "train.epochs=15"]
WHITEN = ["augment.whiten=true", "augment.whiten_ridge=0.01"]
VIEWS = with_nuisance(range(6))["views"]


@pytest.fixture
def run(tmp_path):
    def run(*words, **changes):
        arrays = with_nuisance(range(6)) | changes
        np.savez(tmp_path / "rows.npz", **{name: array for name, array in arrays.items() if array is not None})
        settings = parse_overrides([*BRIEF, f"data.path={tmp_path / 'rows.npz'}", *words])
        return fbcc.train("features", settings, workspace=tmp_path / "work")

    return run


@given(st.permutations(range(6)), st.integers(1, 6))
def test_a_view_depends_on_its_image_and_not_on_its_batch(order, count):
    pixels, recipe = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 8), np.uint8), Recipe(rotate=20, shear=0.2)
    alone, together = make_view(pixels[order[:count]], recipe, 0), make_view(pixels, recipe, 0)[order[:count]]
    assert np.abs(alone.astype(int) - together).max() <= 1
    assert not np.array_equal(alone, make_view(pixels[order[:count]], recipe, 1))


@pytest.mark.parametrize(("images", "viewed"), [(100, 100), (600, 256), (4000, 1000), (24_000, 5000)])
def test_whitening_alone_takes_a_sample_that_the_order_does_not_change(images, viewed):
    digests = np.array([b"%d." % number for number in np.random.default_rng(0).permutation(images)])
    samples = [set(order[choose_viewed(order, AugmentSettings(whiten=True))]) for order in (digests, digests[::-1])]
    assert samples[0] == samples[1] and len(samples[0]) == viewed
    assert len(choose_viewed(digests, AugmentSettings(views=1))) == images


def test_each_view_is_its_training_images_and_is_embedded_once(tmp_path, weights_file):
    streams, embedded = Streams(Workspace(tmp_path)), []

    def counting(function, batches):
        for rows in map_here(CPU)(function, batches):
            embedded.append(len(rows))
            yield rows

    data = [*as_words(frozen_teacher(weights_file)), "data.holdout=0", "data.redraw_cap=false", "data.tasks=2"]
    for words in ["views=1", "views=2 data.draw=1", "whiten=true seed=2", "views=2 data.draw=3 augment.neighbours=3"]:
        config = tiny(*data, *f"augment.{words}".split())
        indexed, backbone = streams.embed(config, counting)
    assert sum(embedded) == 3 * 200
    for task, of_pixels in zip(indexed.load().tasks, streams.load(config).tasks, strict=True):
        expected = backbone.features(make_view(of_pixels.inputs, config.augment.recipe, 1), CPU)
        np.testing.assert_allclose(task.views.rows[:, 1], expected, atol=1e-2)
    streams.embed(tiny(*data, "augment.views=1", "augment.rotate=10"), counting)
    assert sum(embedded) == 4 * 200


@pytest.mark.cluster
def test_ray_data_gives_the_views_that_this_process_does(tmp_path, weights_file, shared_ray):
    config = tiny(*as_words(frozen_teacher(weights_file)), "augment.views=1", "augment.rotate=20")
    here, _ = Streams(Workspace(tmp_path)).embed(config, map_here(CPU))
    with acquire_machines(ScaleSettings(workers=2, gpu=False), alone=True) as placement:
        shared_out, _ = Streams(Workspace(tmp_path)).embed(config, make_mapper(placement._replace(one_machine=False)))
    for first, second in zip(here.load().tasks, shared_out.load().tasks, strict=True):
        np.testing.assert_allclose(first.views.rows, second.views.rows, atol=1e-4)


def test_both_sides_of_a_pair_are_drawn_from_an_image_and_its_views():
    """A row's last value says which of its image's views it is."""
    rows = points([0, 1, 2], count=200).astype(np.float32) * (np.arange(16) < 15)
    views = rows[:, None] + np.array([1, 2])[:, None] * np.eye(16)[15]
    settings = AugmentSettings(views=2, neighbours=5, dropout=0)
    task = TaskRows(rows, settings, CPU, seed=0, task=1, view_rows=views.astype(np.float32))
    (batch,) = task.iter_batches(1, 600)
    first, second = batch.views()
    assert torch.equal(first[:, :15], batch.images[:, :15])
    assert torch.equal(first[:, :15].argmax(dim=1), second[:, :15].argmax(dim=1))
    assert (first[:, :15] != second[:, :15]).any(dim=1).all()
    shares = (3 * first[:, 15] + second[:, 15]).long().bincount() / 600
    assert shares.tolist() == pytest.approx([1 / 9] * 9, abs=0.05)


def test_whitening_is_its_equation():
    alike = np.random.default_rng(0).normal(size=(50, 3, 6)) * np.arange(1, 7)
    unit = alike / np.linalg.norm(alike, axis=2, keepdims=True)
    covariance = np.mean([np.cov(of_one.T, bias=True) for of_one in unit], axis=0)
    values, vectors = np.linalg.eigh(covariance + 0.3 * covariance.diagonal().mean() * np.eye(6))
    expected = (unit[:, 0] - 0.95 * unit[:, 0].mean(axis=0)) @ vectors @ np.diag(values**-0.5) @ vectors.T
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    whitening, given_rows = Whitening(6), torch.tensor(alike).float()
    whitening.fit(given_rows[:, 0], given_rows[:, 1:], ridge=0.3)
    actual = whitening(given_rows[:, 0]).numpy()
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-5)  # They agree up to a rotation.


@pytest.mark.parametrize("images", [0, 1, 5])
def test_whitening_keeps_an_image_whose_views_do_not_differ(images):
    whitening, row = Whitening(4), torch.eye(4)[:1]
    whitening.fit(row.expand(images, 4), row.expand(images, 1, 4), ridge=0.5)
    torch.testing.assert_close(whitening(row), row)


@pytest.mark.parametrize("words", [["method.name=baseline++", *WHITEN], ["method.name=temi", "method.heads=2"]])
def test_no_head_collapses_on_rows_that_share_most_of_their_length(run, words):
    rows = points(range(6), count=60) + 3
    views = rows + np.random.default_rng(0).normal(0, 0.05, rows.shape) @ (np.eye(16) - 1 / 16)
    plain = ["data.centre=false", "augment.dropout=0"]  # Dropping one of such long coordinates would hide the kind.
    result = run(*words, *plain, "train.epochs=30", embeddings=rows, views=views[None])
    assert result["scores"]["global"]["acc"] > 0.8


@pytest.mark.parametrize("method", ["fbcc", "frozen", "kmeans", "baseline++", "temi method.heads=4"])
def test_every_method_on_rows_gains_from_whitening_against_a_planted_nuisance(run, method):
    words = f"method.name={method}".split()
    plain, whitened = (run(*words, *more)["scores"]["global"]["acc"] for more in ([], WHITEN))
    assert whitened > 0.9 > 0.7 > plain


def test_views_teach_fbcc_to_ignore_the_nuisance_without_whitening(run):
    words = ["method.assignment=heads", "augment.neighbours=0", "augment.dropout=0", "train.epochs=40"]
    plain, viewed = (run(*words, f"augment.views={count}", "data.tasks=1")["scores"] for count in (0, 2))
    assert viewed["global"]["acc"] > plain["global"]["acc"] + 0.2


@pytest.mark.parametrize(
    ("word", "views", "message"),
    [
        ("augment.views=1", None, r"augment.views=1 needs views, and .*rows.npz has none.*\(views, 360, 16\)"),
        ("augment.whiten=true", None, "augment.whiten=true needs views"),
        ("augment.views=3", VIEWS, "more views than the 2"),
        ("augment.views=1", VIEWS[:, :-1], r"has the shape \(2, 359, 16\)"),
        ("augment.views=1", VIEWS[0], r"has the shape \(360, 16\)"),
        ("augment.views=1", VIEWS * (np.arange(360) != 7)[:, None], "train: row 7$"),
        ("augment.views=1", np.random.default_rng(0).permutation(VIEWS, 1), "same order"),
    ],
)
def test_views_that_do_not_match_are_refused_before_anything_trains(run, word, views, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        run(word, views=views)
    assert not (tmp_path / "work/runs").exists()


def test_views_are_refused_for_a_method_on_pixels(tmp_path):
    with pytest.raises(BadInput, match="need features"):
        fbcc.train("digits", parse_overrides(["augment.whiten=true", *LOCAL]), workspace=tmp_path)


def test_a_files_views_count_only_where_they_are_used(run):
    run("method.name=frozen", "name=plain", views=np.arange(360))  # Such as how often each was seen.
    run("method.name=frozen", "name=plain")
    first = run("method.name=frozen", "name=white", *WHITEN)
    for_testing = np.where(with_nuisance(range(6))["is_test"][:, None], np.nan, VIEWS)
    assert run("method.name=frozen", "name=white", *WHITEN, views=for_testing)["scores"] == first["scores"]
    with pytest.raises(BadInput, match="fingerprint"):
        run("method.name=frozen", "name=white", *WHITEN, views=VIEWS[::-1])


def test_each_file_of_an_unlabelled_stream_gives_its_own_views_past_a_damaged_row(tmp_path):
    files = [with_nuisance(kinds, test=0) for kinds in ([0, 1], [2, 3])]
    files[1]["embeddings"][0] = 0
    for number, arrays in enumerate(files):
        np.savez(tmp_path / f"{number}.npz", embeddings=arrays["embeddings"], views=arrays["views"])
    data = ["data.name=embeddings", f"data.path=[{tmp_path}/0.npz,{tmp_path}/1.npz]", "data.clusters=2"]
    config = tiny(*data, "data.per_class=null", "data.holdout=0", "data.skip_damaged=true", "augment.views=2")
    views = Streams(Workspace(tmp_path)).load(config).tasks[1].views.rows
    expected = files[1]["views"][:, 1:].swapaxes(0, 1)
    np.testing.assert_allclose(views, expected / np.linalg.norm(expected, axis=2, keepdims=True), atol=1e-5)


def test_a_whitened_model_of_rows_predicts_learns_on_is_corrected_and_exports(run, tmp_path, cli, caplog):
    model = ContinualClusterer.load(run("augment.views=1", *WHITEN)["model"])
    unseen, later = with_nuisance(range(8), seed=1), with_nuisance([6, 7], test=0)
    rows, kinds = unseen["embeddings"].astype(np.float32), unseen["labels"]
    with pytest.raises(BadInput, match="needs views"):
        ContinualClusterer(2, "embeddings", {"augment.whiten": True}).fit(later["embeddings"])
    model.partial_fit(later["embeddings"], n_clusters=2).undo()
    assert "trains on neighbours alone" in caplog.text
    np.savez(tmp_path / "later.npz", **later)
    model.partial_fit(tmp_path / "later.npz", n_clusters=2)
    assert adjusted_rand_score(kinds, model.predict(rows)) > 0.95

    odd = with_nuisance([8], test=0)["embeddings"]
    model.correct(odd[:10], ["odd"] * 10).save(tmp_path / "model")
    assert {model.names_[number] for number in model.predict(odd[10:])} == {"odd"}
    cli.run("model", "export", tmp_path / "model", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    clusters, *_ = session.run(None, {session.get_inputs()[0].name: rows})
    assert clusters.tolist() == model.predict(rows).tolist()


def test_learning_photos_embeds_views_only_where_they_are_used(tmp_path, weights_file, cli, monkeypatch):
    viewed = []
    monkeypatch.setattr("fbcc.data.views.make_view", lambda *given: viewed.append(len(given[0])) or make_view(*given))
    settings = frozen_teacher(weights_file) | {"augment.whiten": True, "data.size": 24}
    model = ContinualClusterer(preset="photos", settings=settings)
    model.partial_fit(write_pictures(tmp_path / "first", [0, 1]), n_clusters=2)
    assert sum(viewed) == 24
    model.partial_fit(write_pictures(tmp_path / "second", [2, 3]), n_clusters=2).save(tmp_path / "model")
    kinds = np.repeat(range(4), 5)
    images = [picture(kind, 100 + seed) for seed, kind in enumerate(kinds)]
    assert adjusted_rand_score(kinds, ContinualClusterer.load(tmp_path / "model").predict(images)) == 1
    assert sum(viewed) == 24
    refusal = cli.run("learn", tmp_path / "model", tmp_path / "first", "augment.whiten=false", status=2).stderr
    assert "structure is fixed" in refusal
