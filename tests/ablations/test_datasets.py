"""Studies on several data sets, in which different winners are planted."""

import csv
import html
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fbcc.roots.ablations import loading, plots
from fbcc.roots.ablations.report import Outcome, compare_variants, record_look

import fbcc
from fbcc import BadInput
from fbcc.config.reading import parse_overrides
from fbcc.experiments.looks import NO_LOOKS
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.ablations.test_reports import result
from tests.planted import points, with_nuisance
from tests.support import LOCAL, TINY, on_rows

BASE = {"base": "embeddings", "data.tasks": 2, "seeds": 4, "metrics": ["global/acc"], "scoring.spectral": False}
BASE |= {"method.name": "kmeans", "augment.whiten_ridge": 0.001}
VARIANTS = {"plain": {}, "whitened": {"augment.whiten": True}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In one file the views vary a nuisance, and in the other they vary just what tells the kinds apart."""
    folder = tmp_path_factory.mktemp("datasets")
    arrays = with_nuisance(range(4), test=40)
    np.savez(folder / "nuisance.npz", **arrays)
    rows = points(range(4), count=88)
    views = rows + np.random.default_rng(0).normal(size=rows.shape) * (np.arange(16) < 4)
    np.savez(folder / "signal.npz", **arrays | {"embeddings": rows, "views": views[None]})
    return folder


@pytest.fixture
def ablate(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda study, *words: fbcc.ablate(study, parse_overrides([*LOCAL, "name=s", *words]), workspace=tmp_path)


def verdicts(summary):
    return {
        dataset: {row["name"]: (row["metrics"]["global/acc"].get("verdict"), row["standing"]) for row in rows}
        for dataset, rows in summary["datasets"].items()
    }


def expected(nuisance, signal):
    return {
        nuisance: {"plain": (None, None), "whitened": ("better", "best")},
        signal: {"plain": (None, "best"), "whitened": ("worse", None)},
    }


def test_each_data_set_has_its_own_winner_in_every_format_and_again_from_the_repeat_file(ablate, tmp_path):
    columns = {"A": "nuisance.npz", "B & C": {"data.path": "signal.npz", "data.tasks": 1}}
    summary = ablate(BASE | {"variants": VARIANTS, "datasets": columns})
    assert verdicts(summary) == expected("A", "B & C") and summary["best"] is None
    overview, *others = summary["tables"]
    assert overview["groups"] == ["", "A", "A", "B & C", ""]  # One task has no forgetting.
    marks = [[row[0], row[1][-1] == "*", row[3][-1] == "*", row[4]] for row in overview["rows"][1:]]
    assert marks == [["plain", False, True, "1.5"], ["whitened", True, False, "1.5"]]
    assert "B & C (the data in signal.npz, in 1 task)" in overview["caption"]

    home = Path(summary["report"]).parent
    for name in ("report.html", "report.md", "report.tex"):
        text = re.sub(r"\W|pm|dag", "", html.unescape((home / name).read_text()))
        for sentence in [*(table["caption"] for table in (overview, *others)), *summary["notes"]]:
            assert re.sub(r"\W|pm", "", sentence) in text, name
    rows = csv.DictReader(io.StringIO((home / "report.csv").read_text(encoding="utf-8-sig")))
    assert {(row["dataset"], row["verdict"]) for row in rows if row["p"]} == {("A", "better"), ("B & C", "worse")}
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{report}\end{document}"
        (home / "page.tex").write_text(page)
        subprocess.run(["pdflatex", "-halt-on-error", "page"], cwd=home, check=True, capture_output=True)

    again = fbcc.ablate(home / "inputs/repeat.yaml", workspace=tmp_path / "again")
    assert again["tables"][0]["rows"] == overview["rows"]


def test_a_grid_over_data_gives_columns_and_keeps_the_runs_of_each(ablate):
    study = BASE | {"data.path": "nuisance.npz", "variants": VARIANTS, "vary_data": False, "seeds": 6}
    ablate(study)
    summary = ablate(study, "grid.data.path=[signal.npz,nuisance.npz]")
    assert verdicts(summary) == expected("nuisance.npz", "signal.npz")
    assert summary["variants"][0]["name"] == "plain data.path=signal.npz"
    assert not any("Main effects" in table["title"] for table in summary["tables"])
    assert len(list(Path(summary["report"]).parent.glob("*/seed-*"))) == 24


def test_variants_on_different_data_get_no_verdict(ablate):
    variants = {"a": {}, "b": {"data.path": "signal.npz"}}
    summary = ablate(BASE | {"data.path": "nuisance.npz", "variants": variants, "seeds": 2})
    assert not any("verdict" in row["metrics"]["global/acc"] for row in summary["variants"])


@pytest.mark.parametrize(("tuned_on", "whitened"), [("null", [True, False]), ("A", [True, True])])
def test_winners_are_tuned_for_each_column_or_on_one(ablate, tuned_on, whitened):
    search = {"space": {"augment.whiten": [False, True]}, "select": {"seeds": 2, "rounds": 1, "floor": False}}
    study = BASE | {"variants": {"plain": {}, "tuned": {"search": search}}, "seeds": 2}
    summary = ablate(study, "datasets.A=nuisance.npz", "datasets.B.data.path=signal.npz", f"tuned_on={tuned_on}")
    tuned = [rows[1] for rows in summary["datasets"].values()]
    assert [row["search"]["chosen"]["augment.whiten"] for row in tuned] == whitened
    assert [row["search"]["name"] for row in tuned] == ["s.A.tuned", "s.A.tuned" if tuned_on == "A" else "s.B.tuned"]
    scores = summary["tables"][1]
    assert scores["rows"][2][-1] == "augment.whiten=True"
    assert (Path(summary["report"]).parent / scores["links"]["tuned"]).is_file()
    assert ("B: The winners were tuned on the data in nuisance.npz." in summary["notes"]) == (tuned_on == "A")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("datasets.A=missing.npz", "in the data set A: .*missing.npz does not exist"),
        ("datasets.A=signal.npz datasets.A.scale.workers=2", "scale.workers is the same for all"),
        ("datasets.Ab=signal.npz tuned_on=A", "none of the `datasets`. Did you mean Ab"),
    ],
)
def test_bad_columns(ablate, words, message):
    with pytest.raises(BadInput, match=message):
        ablate(BASE | {"variants": VARIANTS}, *words.split())


def load_columns(source, tmp_path, *words):
    return loading.load(source, parse_overrides(words), Streams(Workspace(tmp_path)))


def test_p_is_corrected_for_the_comparisons_of_every_column(folder, tmp_path):
    paths = {name: str(folder / "signal.npz") for name in "ABC"}
    columns = load_columns(BASE | {"variants": VARIANTS, "datasets": paths, "metrics": "known"}, tmp_path)
    scores = [[0.5, 0.6, 0.7, 0.5], [0.7, 0.81, 0.89, 0.72]]
    study = columns[0]
    outcomes = [
        Outcome(dict(enumerate(map(result, own))), {}, v) for v, own in zip(study.variants, scores, strict=True)
    ]
    alone, together = (compare_variants(study, outcomes, record_look(c, NO_LOOKS)) for c in (columns[:1], columns))
    assert together.differences["whitened", "known/acc"].p == pytest.approx(
        3 * alone.differences["whitened", "known/acc"].p
    )


def test_a_numeric_setting_gets_a_curve_in_numeric_order_with_its_interval(tmp_path):
    text = {"variants": {"plain": {}, "swept": {"grid": {"train.epochs": [10, 2, 9]}}}, "metrics": "known"}
    (study,) = load_columns(text, tmp_path, *TINY)
    outcomes = [
        Outcome({seed: result(variant.config.train.epochs / 20 + seed / 100) for seed in (0, 1, 2)}, {}, variant)
        for variant in study.variants
    ]
    (axes,) = plots.draw_plots([compare_variants(study, outcomes)])[0].figure.axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[2, 11], [9, 46], [10, 51]])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(51 + 2.484, abs=0.01)


def test_the_papers_study_has_the_rivals_that_each_column_can_run_and_quotes_the_paper(tmp_path):
    rows = on_rows()[1].partition("=")[2]
    words = [f"datasets.CIFAR-10={rows}", "datasets.CIFAR-10.data.tasks=3", "datasets.digits.base=digits"]
    on_features, on_pixels = load_columns("paper", tmp_path, *words, "datasets.digits.data.tasks=2", "data.per_class=9")
    names = [{variant.name for variant in study.variants} for study in (on_features, on_pixels)]
    assert names[0] - names[1] == {"frozen", "baseline++", "paper-losses students=3", "old-heads students=3"}
    assert {"lump", "stam", "pixels"} <= names[1] - names[0]
    assert not any(variant.refusal for study in (on_features, on_pixels) for variant in study.variants)
    assert on_features.published["lump"]["known/acc"] == 0.5643 and not on_pixels.published
