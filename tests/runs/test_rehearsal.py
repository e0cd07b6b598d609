import pytest

from fbcc.evaluation import results
from fbcc.runs.rehearsal import preview
from fbcc.training.summary import summarise
from tests.support import as_words, frozen_teacher, stream_of, tiny, train

TRAINING = {"train.epochs", "train.batch_size", "augment.flip"}


def previewed(*words):
    config = tiny(*words)
    return preview(config, stream_of(config))


@pytest.mark.parametrize(
    "words",
    ["", "method.assignment=carried scoring.spectral=true", "method.name=cc", "method.name=icarl", "data.recurring=1"],
)
def test_it_names_the_metrics_that_the_run_ends_with(words, tmp_path):
    measured = results.flatten_metrics(summarise(train(tmp_path, *words.split())))
    assert sorted(previewed(*words.split()).metrics) == sorted(measured)


@pytest.mark.parametrize(
    ("words", "unused", "used"),
    [
        ("", {"teacher.stem", "clustering.fineness"}, {"method.students", "method.lr.teacher", *TRAINING}),
        ("data.tasks=[2]", {"teacher.stem"}, {"method.lr.first_teacher", "method.weights.distillation"}),
        ("method.weights.distillation=0 method.anchors=false", {"method.students"}, {"method.weights.distillation"}),
        ("method.weights.distillation=0", set(), {"method.students"}),  # They still describe the carried clusters.
        ("method.distill_from=teacher method.assignment=heads", {"method.student", "method.lr.student"}, set()),
        ("data.recurring=1", {"clustering.fineness"}, {"clustering.smallest"}),
        ("data.clusters=auto", set(), {"clustering.fineness"}),
        ("method.name=kmeans", {"teacher.arch", *TRAINING}, {"method.features", "teacher.pretrained"}),
        ("method.name=der method.buffer=0", {"method.logit_replay", "augment.jitter"}, {"augment.flip"}),
        ("method.name=fnc2 method.stability=ird", {"method.zeta", "method.alpha_stop"}, {"method.kappa"}),
        # These three matter only later in a task, by chance, and from the third task on.
        ("method.name=cc method.warm_up=0.9", set(), {"method.schedule"}),
        ("method.name=ocdnet method.update_chance=0.001", set(), {"method.momentum"}),
        ("method.name=cila", set(), {"method.balance"}),
    ],
)
def test_it_finds_the_settings_without_effect(words, unused, used):
    assert previewed(*words.split()).unused & (unused | used) == unused


def test_with_a_frozen_teacher_only_training_is_without_effect(weights_file):
    unused = previewed(*as_words(frozen_teacher(weights_file))).unused
    assert unused >= TRAINING
    assert {key for key in unused if key.startswith("teacher.")} == {"teacher.stem", "teacher.width"}


def test_a_run_that_diverges_at_once_still_has_metrics_and_no_setting_is_blamed():
    diverging = previewed("method.weights.contrastive=3e38")
    assert (diverging.metrics, diverging.unused) == (previewed().metrics, set())
