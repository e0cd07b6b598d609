import textwrap
from pathlib import Path

import pytest
from fbcc.roots.tune import loading as searches
from sklearn.datasets import load_digits

import fbcc
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.reading import parse_overrides
from fbcc.networks.sizes import count_parameters
from fbcc.runs.run import read_shared_tasks
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints
from tests.forks import ROOT
from tests.planted import picture, write_pictures
from tests.support import LOCAL, TINY

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: fbcc.train("digits", parse_overrides([*TINY, *LOCAL, *words]))


def plugin(code, name="my.py"):
    Path(name).write_text("import fbcc, torch\nfrom torch import nn\n" + textwrap.dedent(code))


def losses_of(name):
    return [
        each.losses
        for each in checkpoints.load_newest(Path("fbcc-runs/runs", name, "checkpoints")).history
        if hasattr(each, "losses")
    ]


def test_the_example_student_trains_and_its_model_names_it_but_never_loads_it(run, monkeypatch):
    result = run(f"plugins={EXAMPLES}/student.py", "method.student=separable", "data.per_class=60", "train.epochs=6")
    assert result["scores"]["global"]["acc"] > 0.7
    assert result["parameters"]["students"] == 3 * count_parameters(
        plugins.get_definitions("student")["separable"](1, 16, 128)
    )
    monkeypatch.setattr(plugins, "_registry", {})
    with pytest.raises(BadInput, match="needs the plug-in student separable"):
        fbcc.ContinualClusterer.load(result["model"])
    assert not plugins.get_definitions("student")
    model = fbcc.ContinualClusterer.load(result["model"], plugins=[EXAMPLES / "student.py"])
    assert model.partial_fit([picture(kind, 0) for kind in range(8)], n_clusters=2).clusters_per_task_ == [2] * 4


def test_the_example_loss_is_minimised_by_its_weight_and_needed_only_to_train(run, monkeypatch):
    for weight in (0, 30):
        result = run(f"plugins=[{EXAMPLES}/loss.py]", f"method.weights.spread={weight}", f"name={weight}")
    assert losses_of("30")[-1]["spread"] < losses_of("0")[-1]["spread"] / 2
    assert (
        run("name=none")["scores"]
        == run(f"plugins=[{EXAMPLES}/loss.py]", "method.weights.spread=0", "name=0")["scores"]
    )
    monkeypatch.setattr(plugins, "_registry", {})
    model, images = fbcc.ContinualClusterer.load(result["model"]), [picture(kind, 0) for kind in range(8)]
    assert len(model.predict(images)) == 8
    with pytest.raises(BadInput, match="needs the plug-in loss spread"):
        model.partial_fit(images, n_clusters=2)


def test_a_loss_without_a_weight_is_warned_of_in_the_log_and_in_the_result(run, caplog):
    warning = "The plug-in loss spread has no weight, so it is off. Set method.weights.spread=1, or 0"
    assert warning in run(f"plugins=[{EXAMPLES}/loss.py]", "data.tasks=[2]")["warnings"]
    assert warning in caplog.messages


def test_the_example_method_learns_repeats_and_takes_its_settings(run):
    words = [f"plugins=[{EXAMPLES}/method.py]", "method.name=simclr", "data.per_class=40", "train.epochs=6"]
    first, again, _ = (
        run(*words, f"name={name}", f"method.temperature={t}") for name, t in zip("abc", (0.5, 0.5, 0.1), strict=True)
    )
    assert first["scores"] == again["scores"] and losses_of("a") == losses_of("b") != losses_of("c")
    assert (
        first["scores"]["known"]["acc"] > 0.75
        and losses_of("a")[5]["contrastive"] < 0.97 * losses_of("a")[0]["contrastive"]
    )
    assert fbcc.ContinualClusterer.load(first["model"]).clusters_per_task_ == [2, 2, 2]


def test_the_example_data_set_and_one_of_arrays(run):
    files = sorted(write_pictures(Path("shelf"), range(6)).iterdir())
    Path("shelf/labels.csv").write_text(
        "file,label\n" + "".join(f"{file.name},kind {file.name[0]}\n" for file in files)
    )
    by_table = run(
        f"plugins=[{EXAMPLES}/dataset.py]", "data.name=table", "data.path=shelf/labels.csv", "method.name=kmeans"
    )
    assert by_table["scores"]["global"]["acc"] == 1
    fbcc.dataset("arrays")(lambda path: (load_digits().images / 16, load_digits().target))
    assert run("data.name=arrays", "method.name=kmeans")["scores"] == run("method.name=kmeans")["scores"]


STUDENT = "@fbcc.student('mine')\ndef mine(channels, size, width):\n    return "
LOSS = "@fbcc.loss('mine')\ndef mine(step):\n    return "


@pytest.mark.parametrize(
    ("code", "word", "message"),
    [
        (
            STUDENT + "nn.Sequential(nn.Flatten(), nn.Linear(256, 7))",
            "method.student=mine",
            r"shape \(3, 7\), and it must be \(3, 128\)",
        ),
        (STUDENT + "nn.Linear(5, width)", "method.student=mine", r"cannot take images of shape \(B, 1, 16, 16\)"),
        (STUDENT + "None", "method.student=mien", "there is no 'mien'. Did you mean mine"),
        (LOSS + "step.features.sum(0)", "method.weights.mine=1", "must return one number as a tensor, not the shape"),
        (LOSS + "step.logits", "method.weights.mine=1", r"AttributeError.*logits.*\(my.py, line 5\)"),
        (LOSS + "0", "method.weights.mien=1", "Did you mean method.weights.mine"),
        ("@fbcc.loss('entropy')\ndef mine(step): ...", "seed=0", "fbcc has a loss called entropy"),
        ("@fbcc.loss\ndef mine(step): ...", "seed=0", "a loss needs a name"),
        ("import absent", "seed=0", r"No module named 'absent' \(my.py, line 3\)"),
        ("", "plugins=[other.py]", "other.py does not exist"),
        (
            "@fbcc.dataset('mine')\ndef mine(path): return torch.rand(4, 8, 8).numpy(), [1]",
            "data.name=mine",
            "one value for each of the 4 rows",
        ),
        (
            "@fbcc.method('mine')\nclass Mine(fbcc.Method): ...",
            "method.name=mine",
            "cannot build a model with the method mine",
        ),
    ],
    ids=range(12),
)
def test_a_faulty_plugin_is_reported_before_training(run, code, word, message):
    plugin(code)
    with pytest.raises(BadInput, match=message):
        run("plugins=[my.py]", word)
    assert not Path("fbcc-runs/runs").exists()


@pytest.mark.parametrize("edited", ["my.py", "helper.py"])
def test_an_edit_neither_resumes_a_run_nor_reuses_a_prefix(run, tmp_path, edited):
    plugin("import helper\n" + LOSS + "1 * helper.size(step)")
    plugin("def size(step): return 1 * step.features.square().mean()", "helper.py")
    Path("study.yaml").write_text("plugins: [my.py]\nseeds: 1\nvariants: {mine: {method.weights.mine: 1}}")

    def shared(name):
        brief = ["data.tasks=[2,2]", "train.epochs=1", "method.assignment=heads"]
        fbcc.ablate("study.yaml", parse_overrides([*TINY, *LOCAL, *brief, f"name={name}"]))
        return read_shared_tasks(next(Path("fbcc-runs/studies", name).glob("*/seed-0")))

    assert [shared("a"), shared("b")] == [[], [1, 2]]
    Path(edited).write_text(Path(edited).read_text().replace("1 *", "2 *"))
    assert shared("c") == []
    with pytest.raises(BadInput, match="the plug-ins' code was"):
        shared("a")


def test_a_search_checks_each_plugin_among_its_choices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugin(STUDENT + "nn.Linear(5, width)")
    with pytest.raises(BadInput, match="the student mine cannot take"):
        searches.load(
            "digits",
            parse_overrides(["plugins=my.py", "space.method.student=[tiny,mine]"]),
            Streams(Workspace(tmp_path)),
        )
