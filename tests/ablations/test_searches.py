"""Tuned against tuned: variants that are searches."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from fbcc.basics.errors import BadInput
from tests.ablations.test_verdicts import images_in
from tests.commands import Cli
from tests.forks import ROOT
from tests.support import TINY, on_rows

TWO = """
variants:
  ours: {search: {trials: 9, data.size: 8, space: {method.weights.entropy: {log: [0.1, 10]}}}}
  theirs: {search: cassle}
  floor: {method.name: pixels}
"""


def counts(study):
    return {name: search.settings.trials for name, search in study.searches.items()}


def test_all_searches_get_the_same_trials_and_data_unless_the_study_says_otherwise(load):
    study = load(TWO)
    assert counts(study) == {"ours": 20, "theirs": 20}
    assert study.searches["ours"].base.data == study.searches["theirs"].base.data
    assert [variant.config.method.name for variant in study.variants] == ["fbcc", "cassle", "pixels"]
    assert counts(load(TWO.replace("cassle}", "cassle, trials: 3}"), "trials=5")) == {"ours": 5, "theirs": 3}
    untuned = load(TWO, "trials=0")
    assert not untuned.searches and untuned.seeds[0] == 0 and untuned.variants[1].config.method.name == "cassle"


def test_without_a_holdout_the_winners_meet_on_training_images_that_no_search_scores(load):
    study = load(TWO, "seeds=2", "data.holdout=0")
    trained, judged, _ = images_in(study.with_seed(study.variants[0].config, study.seeds[0]))
    search = study.searches["ours"]
    assert judged < trained
    assert all(judged.isdisjoint(images_in(search.configure_rerun({}, seed))[1]) for seed in range(1, 9))


def test_the_winners_meet_on_seeds_and_images_that_no_search_has(load):
    study = load(TWO, "seeds=2")
    judged = set().union(*(images_in(study.with_seed(study.variants[0].config, seed))[1] for seed in study.seeds))
    for search in study.searches.values():
        select = search.settings.select
        assert study.seeds[0] > search.base.seed + select.seeds * select.rounds
        for config in (search.configure_trial({}), search.configure_rerun({}, 1), search.configure_rerun({}, 2)):
            assert judged and judged.isdisjoint(set().union(*images_in(config)))


def test_on_other_classes_every_held_out_image_judges(load):
    study = load(TWO, "data.tasks=[[0,1],[2,3]]", "tuning.data.tasks=[[4,5],[6,7]]")
    assert not study.base.data.reserve and not study.searches["ours"].base.data.without_reserved
    assert study.variants[0].config.data.tasks == [["0", "1"], ["2", "3"]]
    # Seeds deal a number of classes afresh, so these two may meet.
    assert load(TWO, "data.tasks=[2,2]", "tuning.data.tasks=[[4,5],[6,7]]").base.data.only_reserved


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tuning.data.seed=5", "data.per_class=null"], "own data with the same data.seed"),
        (["tuning.seed=5"], "seed is the same for all variants"),
        (["grid.method.weights.entropy=[1,2]"], "the grid would replace method.weights.entropy in the variant ours"),
        (["tuning.select.tops=2"], "in the variant ours: unknown setting select.tops"),
    ],
)
def test_a_study_that_would_mislead_is_refused(load, words, message):
    with pytest.raises(BadInput, match=message):
        load(TWO, *words)


def test_other_data_that_holds_the_same_images_is_refused(load, tmp_path):
    shutil.copy(on_rows()[1].partition("=")[2], tmp_path / "copy.npz")
    one = "variants: {ours: {search: {space: {method.students: [2, 3]}}}}\n"
    with pytest.raises(BadInput, match=r"the tuning data holds \d+ of the \d+ images that are to judge"):
        load(one, *on_rows(), f"tuning.data.path={tmp_path / 'copy.npz'}")
    with pytest.raises(BadInput, match="in the variant ours: 'digit' is neither a file nor a search"):
        load("variants: {ours: {search: digit}}\n")


def test_from_a_ray_jobs_plug_in_to_a_table_that_grows_and_is_repeated(cli, tmp_path):
    job = tmp_path / "working_dir_files/job"
    job.mkdir(parents=True)
    shutil.copy(ROOT / "examples/loss.py", job)
    shutil.copy(ROOT / "examples/metric.py", job)
    shutil.copy(on_rows()[1].partition("=")[2], job / "rows.npz")
    # The base preset barely learns, so that a trial must win.
    (job / "mine.yaml").write_text("method.weights.spread: 1\nspace: {train.epochs: [4, 6]}")
    (job / "table.yaml").write_text("""
        plugins: [loss.py, metric.py]
        metrics: [known/purity]
        seeds: 2
        tuning: {objective: known/purity, select: {top: 1, seeds: 2, rounds: 1, floor: false}}
        variants:
          floor: {method.name: kmeans}
          mine: {search: mine.yaml}
    """)
    rows = ["data.name=embeddings", "data.path=rows.npz", "teacher.width=32", "method.assignment=heads"]
    words = [*TINY, *rows, "method.split=head", "data.tasks=[4,4]", "train.epochs=1", "scale.workers=0", "name=t"]
    cli.env |= {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}
    first = cli.json("ablate", "table.yaml", *words, cwd=job)
    floor, mine = first["variants"]
    assert floor["search"] is None and mine["search"]["trials"] == 3 and mine["search"]["seconds"] > 0
    assert "Tuning" in [table["title"] for table in first["tables"]]
    assert (cli.workspace / "studies/t/tuning.svg").is_file()
    assert "Search t.mine: complete" in cli.run("status", "t").stdout
    stored = {file.path for file in cli.mlflow.list_artifacts(first["run_id"], "inputs")}
    assert {"inputs/loss.py", "inputs/mine.yaml", "inputs/repeat.yaml"} <= stored and "inputs/data" not in stored
    assert "known/purity" in cli.mlflow.get_run(mine["run_ids"][0]).data.metrics

    # Without the winner's value, the other trial must win. No trial runs again, but both reports count the look.
    folder = cli.workspace / "searches/t.mine"
    trial_files = {file: file.read_bytes() for file in folder.glob("trials/*")}
    other = 10 - mine["search"]["chosen"]["train.epochs"]
    (job / "mine.yaml").write_text(f"method.weights.spread: 1\nspace: {{train.epochs: [{other}]}}")
    second = cli.json("ablate", "table.yaml", *words, cwd=job)
    search = json.loads((folder / "result.json").read_text())
    assert second["variants"][1]["search"]["chosen"] == {"train.epochs": other} and search["looks"] == 2
    assert {file: file.read_bytes() for file in folder.glob("trials/*")} == trial_files
    assert "corrected for 1 earlier comparison" in " ".join(second["notes"])

    shutil.rmtree(job)
    del cli.env["RAY_JOB_CONFIG_JSON_ENV_VAR"]
    here = ["scale.workers=0", "tracking.enabled=false"]
    assert cli.json("train", folder / "best.yaml", *here)["config"]["train"]["epochs"] == other
    why = cli.json(*shlex.split(search["next"]["See why the winner won"])[1:], "seeds=2", *here)
    assert [variant["name"] for variant in why["variants"]] == ["winner", "base preset"]
    assert yaml.safe_load(Path(why["winner"]["simplest"]["path"]).read_text())["method"]["weights"]["spread"] == 1

    shutil.copytree(folder / "inputs", tmp_path / "copy/inputs")
    elsewhere = Cli(tmp_path / "other")
    again = elsewhere.json(*shlex.split(search["repeat"])[1:], "tracking.enabled=false", cwd=tmp_path / "copy")
    assert again["best"]["sentence"] == search["best"]["sentence"]
    np.testing.assert_array_equal(*([trial["value"] for trial in each["trials"]] for each in (again, search)))
