"""The commands in the README and the worked examples, as they stand, with settings added to make them small."""

import csv
import json
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import fbcc
from tests.commands import PATH
from tests.forks import ROOT
from tests.planted import write_pictures
from tests.tracking.test_workspace_database import ui

SHORT = ["data.per_class=20", "train.epochs=1", "train.batch_size=16", "scale.gpu=false", "scale.workers=0"]
TWO_TASKS = [*SHORT, "data.tasks=[2,2]"]
SHORT_SEARCH = ["trials=2", "select.top=1", "select.rounds=1", "scale.workers=0"]


def commands_in(page, *verbs):
    """The lines of `page` that call fbcc with one of `verbs`, or with any verb."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^fbcc .*", "".join(blocks), re.MULTILINE)
    return [line for line in lines if not verbs or line.split()[1] in verbs]


@pytest.fixture
def typed(cli, tmp_path):
    """Runs a line with more words at its end, as a shell in `tmp_path` would, and gives what it printed."""

    def run(line, *more):
        command, _, redirected_to = line.partition("#")[0].partition(">")
        printed = cli.run(*shlex.split(command)[1:], *more, cwd=tmp_path).stdout
        if redirected_to:
            (tmp_path / redirected_to.strip()).write_text(printed)
        return printed

    return run


def small_teacher(weights_file):
    return ["teacher.arch=test_resnet", f"teacher.pretrained={weights_file}"]


def file_named(label, printed):
    return Path(re.search(rf"^{label}: (.*)", printed, re.MULTILINE)[1])


def rows_of(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_every_command_in_the_readme_has_a_test():
    tested_here = {"train", "tune", "best", "ablate", "status", "ui", "learn", "predict"}
    assert {line.split()[1] for line in commands_in("README.md")} == tested_here


def test_help_cuts_no_summary_short(cli):
    for group in ([], ["model"]):
        summaries = cli.run(*group, "--help").stdout.partition("Commands:")[2]
        assert summaries.count("\n") > 10 and "..." not in summaries


def test_fbcc_is_a_command_on_the_path(cli):
    printed = subprocess.check_output(["fbcc", "--version"], env=cli.env | {"PATH": PATH}, text=True)
    assert printed == f"fbcc {fbcc.__version__}\n"


def test_train_prints_the_accuracy_matrix_of_the_run_that_it_stores(typed, cli):
    (line,) = commands_in("docs/training.md", "train")
    printed = typed(line, *TWO_TASKS)
    (run,) = fbcc.results(cli.workspace).to_dict("records")
    last_row = re.search(r"^after task 2 +(\S+) +(\S+)$", printed, re.MULTILINE).groups()
    assert sum(map(float, last_row)) / 2 == pytest.approx(100 * run["known/acc"], abs=0.1)
    inspect, status = map(typed, commands_in("docs/training.md", "inspect", "status"))
    assert f"it scores {100 * run['global/acc']:.1f}% global" in inspect and "first  run" in status
    assert fbcc.ContinualClusterer.load(file_named("Model", printed)).clusters_per_task_ == [2, 2]


def test_tune_registers_a_winner_that_best_gives_as_a_file_for_train(typed, cli, tmp_path, weights_file):
    for kind in range(6):
        write_pictures(tmp_path / "letters" / f"kind-{kind}", [kind], count=20)
    tune, best, train = commands_in("README.md", "tune", "best", "train")
    smaller = ["data.size=24", "teacher.input_size=32", "data.tasks=3", "train.epochs=1", "select.seeds=1"]
    printed = typed(tune, *small_teacher(weights_file), *smaller, *SHORT_SEARCH)
    assert printed.startswith("2 trials: ") and file_named("Report", printed).is_file()
    champion = cli.mlflow.get_run(cli.mlflow.get_model_version_by_alias("features", "champion").run_id)

    winner = int(re.search(r"Selected trial (\d+)", printed)[1])
    assert typed(best).startswith(f"# trial-{winner:03d} ")
    config = json.loads(typed(train, "scale.workers=0", "tracking.enabled=false", "--json"))["config"]
    assert config["data"]["tasks"] == 3
    assert config["method"] == yaml.safe_load(file_named("Config", printed).read_text())["method"]
    assert config["augment"]["neighbours"] == int(champion.data.params["augment.neighbours"])


def test_make_demo_ends_in_a_verdict(typed):
    """The base preset is made to lose, so that a trial is compared with it."""
    (line,) = re.findall(r"/(fbcc tune .*)", (ROOT / "Makefile").read_text())
    handicap = ["method.assignment=heads", "space.method.assignment=[carried]"]
    printed = typed(line, *SHORT, *SHORT_SEARCH, *handicap, "select.seeds=2", "tracking.enabled=false")
    verdict = re.search(
        r"Trial \d+ is (?:better than|not distinguishable from) the base preset: global/acc (\S+)% against (\S+)%, "
        r"a difference of (\S+) ± \S+ over 2 fresh seeds and on images kept out of the search \(corrected p = ",
        printed,
    )
    assert verdict, printed
    winner, base, difference = map(float, verdict.groups())
    assert 0 < difference == pytest.approx(winner - base, abs=0.15)


@pytest.mark.parametrize(
    ("study", "variants"),
    [
        ("components", {"fbcc", "no-prototypes", "no-distillation", "frozen-teacher"}),
        ("clustering-methods", {"fbcc", "cc-offline", "cassle", "lump", "ccl", "stam", "kmeans"}),
    ],
    ids=["components", "clustering-methods"],
)
def test_a_study_trains_and_reports_each_of_its_variants(typed, cli, study, variants):
    line = re.search(rf"`(fbcc ablate {study})`", (ROOT / "README.md").read_text())[1]
    printed = typed(line, *TWO_TASKS, "data.per_class=10", "seeds=1", "tracking.enabled=false")
    runs = fbcc.results(cli.workspace)
    assert set(runs.state) == {"complete"} and variants <= set(runs.variant)
    report = file_named("Report", printed).read_text()
    for variant, accuracy in zip(runs.variant, runs["global/acc"], strict=True):
        assert re.search(rf"^{variant} .*{100 * accuracy:.1f}", printed, re.MULTILINE)
        assert variant in report


@pytest.mark.slow
def test_a_study_of_two_factors_is_forecast_run_watched_and_shown(typed, cli):
    forecast, study, watch, show = [line for line in commands_in("README.md") if "two" in line]
    smaller = [*TWO_TASKS, "seeds=1"]
    assert "With 0 runs done, expect 4 more" in typed(forecast, *smaller)
    assert not list(cli.workspace.glob("studies/*"))

    report = file_named("Report", typed(study, *smaller))
    runs = fbcc.results(cli.workspace)
    cells = set(zip(runs["method.assignment"], runs["method.students"], strict=True))
    assert cells == {("heads", 2), ("heads", 5), ("carried", 2), ("carried", 5)}
    assert "\\begin{tabular}" in report.with_name("report.tex").read_text()
    assert "The study two: complete, 100% done\nRuns: 4 complete, of 4" in typed(watch)

    with ui(cli, show.split()[2]) as (link, get):
        experiment = re.search(r"experiments/(\d+)", link)[1]
        assert "assignment" in get("api/2.0/mlflow/experiments/get", experiment_id=experiment).text


@pytest.mark.slow
def test_bench_times_both_sides_and_each_part_of_a_step(typed, cli):
    small = ["teacher.arch=small", "method.student=small", "train.batch_size=8", "scale.cpus=1"]
    printed = typed("fbcc bench", *small, "--rounds=1", "--seconds=0.1")
    _, sides, parts, summary = printed.split("\n\n")

    milliseconds = {}
    for row in sides.replace(",", "").splitlines()[1:]:
        side, step, images_per_second, _ = row.split()
        milliseconds[side] = float(step)
        assert float(images_per_second) == pytest.approx(8 * 1000 / float(step), rel=0.05, abs=1)
    speed_up = float(re.match(r"Speed-up: ([\d.]+)x", summary)[1])
    assert speed_up == pytest.approx(milliseconds["baseline"] / milliseconds["fbcc"], rel=0.05, abs=0.01)
    assert len(parts.splitlines()) == 1 + 6 and "student, backward and update" in parts
    assert "Compiling: 0 s" in summary and not cli.workspace.exists()


def test_bench_refuses_a_setting_that_one_side_cannot_follow(cli):
    assert "does not take method.students" in cli.run("bench", "method.students=5", status=2).stderr


def test_two_folders_are_learned_and_a_third_is_predicted(typed, tmp_path, weights_file):
    write_pictures(tmp_path / "photos/january", range(4))
    write_pictures(tmp_path / "photos/june", (0, 5), first_seed=50)
    write_pictures(tmp_path / "photos/new", (0, 1, 2, 3, 5), first_seed=100)
    january, june, predict = commands_in("README.md", "learn", "predict")
    typed(january, *small_teacher(weights_file))
    shutil.rmtree(tmp_path / "photos/january")
    assert "The model has 5 clusters, 1 of them new." in typed(june)
    assert all(photo.name in (tmp_path / "june.html").read_text() for photo in (tmp_path / "photos/june").iterdir())

    typed(predict)
    rows = rows_of(tmp_path / "clusters.csv")
    pairs = {(Path(row["path"]).name[0], row["cluster"]) for row in rows}
    assert len(rows) == 5 * 12 and len(pairs) == len({cluster for _, cluster in pairs}) == 5


@pytest.mark.slow
def test_the_worked_example_of_photos(typed, cli, tmp_path, weights_file):
    for folder, kinds in {"january": range(4), "june": (0, 5), "new": range(4)}.items():
        write_pictures(tmp_path / "photos" / folder, kinds)
    page = (ROOT / "docs/photos.md").read_text()
    learn, rest, python, served, _ = re.findall(r"```(?:sh|python)\n(.*?)\n```", page, re.DOTALL)

    typed(learn, "--clusters", 4, *small_teacher(weights_file))
    origin = json.loads((tmp_path / "shop/model.json").read_text())["origin"]
    (tmp_path / "fbcc-edits.json").write_text(json.dumps({"model": origin, "names": {0: "pears"}, "merges": [[0, 1]]}))
    for line in rest.splitlines():
        typed(line)
    clusters = [row["cluster"] for row in rows_of(tmp_path / "new.csv")]
    assert cli.python(python, cwd=tmp_path).stdout.split() == clusters
    assert set(clusters) == {"0", "2", "3", "5"} and (tmp_path / "sorted/pears").is_dir()

    serve, curl = served.splitlines()
    shutil.copy(min((tmp_path / "photos/new").iterdir()), tmp_path / "photos/new/0001.jpg")
    server = cli.start(*serve.split()[1:], "--port", 0, cwd=tmp_path)
    try:
        address = server.stdout.readline().split()[2].rstrip(".")
        answer = subprocess.check_output(curl.replace("http://127.0.0.1:8000", address).split(), cwd=tmp_path)
    finally:
        server.send_signal(signal.SIGTERM)
        server.communicate(timeout=60)
    assert [str(each["cluster"]) for each in json.loads(answer)["predictions"]] == clusters[:1]


def test_the_script_that_makes_files_of_features(cli, tmp_path, weights_file):
    for split, first_seed in {"train": 0, "test": 50}.items():
        for kind in range(2):
            write_pictures(tmp_path / "cifar10" / split / f"kind-{kind}", [kind], 5, first_seed)
    script, words = "benchmarks/embed.py", ["cifar10", "300", "100", "features.npz", *small_teacher(weights_file)]
    cli.python(f"import runpy, sys; sys.argv[1:] = {words}; runpy.run_path('{ROOT / script}')", cwd=tmp_path)
    made = np.load(tmp_path / "features.npz")
    similarity = made["embeddings"][made["is_test"]] @ made["embeddings"][~made["is_test"]].T
    assert list(made["labels"][~made["is_test"]][similarity.argmax(axis=1)]) == ["kind-0"] * 5 + ["kind-1"] * 5


def test_the_worked_example_of_research(typed, cli, tmp_path, weights_file):
    """With one of its two searches, in which the base preset is made to lose."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    study = yaml.safe_load((tmp_path / "examples/ema.yaml").read_text())
    study["variants"]["fbcc"]["trials"] = 0
    space = {"method.weights.clustering": [1]}
    study["variants"]["ema"] = {"method.name": "ema", "search": {"method.weights.clustering": 0, "space": space}}
    study["tuning"] = {"select": {"top": 1, "seeds": 1, "floor": False}, "prune.enabled": False}
    (tmp_path / "examples/ema.yaml").write_text(yaml.safe_dump(study | {"trials": 2, "seeds": 2}, sort_keys=False))
    photos = sorted(write_pictures(tmp_path / "photos", range(6), 24).iterdir())
    rows = [f"photos/{file.name},{file.name[0]},{'train' if n % 3 else 'test'}" for n, file in enumerate(photos)]
    (tmp_path / "photos.csv").write_text("\n".join(["path,label,split", *rows]))

    brief = ["scale.gpu=false", "scale.workers=0", "tracking.enabled=false", *small_teacher(weights_file)]
    brief += ["data.size=24", "teacher.input_size=32"]
    train, tune, why, with_a_metric, again = commands_in("docs/experiments.md")[:5]
    assert "after task 2" in typed(train, *brief)
    tex = file_named("Report", typed(tune, *brief)).with_name("report.tex").read_text()
    runs = fbcc.results(cli.workspace).query("group == 'table'")
    for variant, accuracy in runs.groupby("variant")["global/acc"].mean().items():
        assert f"{variant} & 2 & {100 * accuracy:.1f} " in tex
    assert "method.weights.clustering=1" in typed(why, "seeds=2").splitlines()[-4]
    assert "6 of 6 runs have already finished" in cli.run(*shlex.split(with_a_metric)[1:], *brief, cwd=tmp_path).stderr

    shutil.copytree(cli.workspace / "studies/table/inputs", tmp_path / "inputs")
    repeated = json.loads(typed(again, "--json"))
    first_seed = fbcc.results(cli.workspace).query("group == 'table' and seed == 100").set_index("variant")
    for variant in repeated["variants"]:
        assert variant["metrics"]["global/purity"]["mean"] == first_seed["global/purity"][variant["name"]]
