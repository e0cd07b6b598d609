"""What a study's seeds vary, and the verdicts that must not come from a test."""

import pytest
from fbcc.roots.ablations import document, notes
from fbcc.roots.ablations.report import Outcome, compare_variants
from sklearn.datasets import load_digits

import fbcc
from fbcc.config.reading import parse_overrides
from tests.ablations.test_reports import result
from tests.support import LOCAL, TINY, stream_of

TWO = "variants:\n a: {}\n b: {method.students: 2}\n"


def images_in(config):
    """The sets of training, scored and reserved images."""
    tasks = stream_of(config).tasks
    parts = [[task.inputs, task.scored.inputs, task.reserved.inputs if task.reserved else []] for task in tasks]
    return [{image.tobytes() for task in parts for image in task[role]} for role in range(3)]


def class_order(config):
    return tuple(frozenset(task.scored.labels) for task in stream_of(config).tasks)


def seeded(study, variant=0):
    return [study.with_seed(study.variants[variant].config, seed) for seed in study.seeds]


def test_seeds_vary_the_class_order_and_the_sample_in_pairs(load):
    study = load(TWO, "seeds=3")
    assert len({class_order(config) for config in seeded(study)}) == 3
    assert len({frozenset(images_in(config)[0]) for config in seeded(study)}) == 3
    for first, second in zip(seeded(study, 0), seeded(study, 1), strict=True):
        assert stream_of(first).fingerprint == stream_of(second).fingerprint
    assert len({stream_of(config).fingerprint for config in seeded(load(TWO, "seeds=3", "vary_data=false"))}) == 1


def test_a_papers_preset_keeps_its_order_and_the_report_says_so(load):
    words = ["base=paper-cifar10", "data.name=digits", "teacher.arch=small", "method.student=tiny", "metrics=known"]
    study = load(TWO, "seeds=3", *words)
    assert {class_order(config) for config in seeded(study)} == {tuple(frozenset({n, n + 1}) for n in range(0, 10, 2))}
    report = compare_variants(study, [Outcome({0: result(0.5)}, {}, variant) for variant in study.variants])
    assert "training images and the sample of scored images. It does not cover the class order" in " ".join(
        notes.write_notes([report])
    )


@pytest.mark.parametrize("cap", ["data.per_class=40", "data.per_class=null"])
def test_no_seed_trains_or_selects_on_a_reserved_image(load, cap):
    study = load(TWO, "seeds=4", "data.reserve=0.5", cap)
    *_, reserved = images_in(study.base)
    for config in seeded(study):
        trained, scored, own_reserved = images_in(config)
        assert own_reserved == reserved and not reserved & (trained | scored)


def test_a_study_of_a_winner_keeps_clear_of_what_chose_it(load, tmp_path):
    (tmp_path / "best.yaml").write_text("base: digits\ntuned: {objective: known/nmi, last_seed: 10}")
    study = load("components", f"base={tmp_path / 'best.yaml'}", "seeds=2")
    assert study.seeds == [11, 12] and study.metrics[0] == "known/nmi"
    *_, reserved = images_in(load(TWO, "data.reserve=0.5").base)
    assert all(images_in(config)[1] == reserved for config in seeded(study))


def test_variants_that_are_the_same_computation_are_called_that(cli, tmp_path):
    """The settings show it for the second. Only the results do for the third: digits have no colour to lose."""
    (tmp_path / "study.yaml").write_text("""
        seeds: 2
        variants:
          whole: {}
          spelt-out: {method.lr.student: 1e-3}
          greyer: {augment.greyscale: 0.9}
          other: {method.weights.entropy: 2}
    """)
    found = cli.json("ablate", tmp_path / "study.yaml", *TINY, *LOCAL, "data.tasks=[2]")
    verdicts = [variant["metrics"]["known/acc"].get("verdict") for variant in found["variants"]]
    assert verdicts == [None, "same computation", "same computation", "not distinguishable"]
    assert "greyer is the same computation as whole." in found["outcome"]
    assert any("spelt-out is the same computation as whole" in warning for warning in found["warnings"])


def test_a_count_that_differs_alike_on_every_seed_needs_no_test(load):
    study = load(TWO, "seeds=3", "metrics=parameters/total")
    outcomes = [
        Outcome({seed: result(0.5) | {"parameters": {"total": size}} for seed in range(3)}, {}, variant)
        for variant, size in zip(study.variants, (1_000_000, 382_327), strict=True)
    ]
    assert document.write_conclusions(compare_variants(study, outcomes))[0].startswith(
        "b is 617,673 ± 0 better in parameters/total"
    )


def test_the_seeds_of_a_study_share_one_reading_of_the_data(tmp_path):
    calls, digits = [], load_digits()

    @fbcc.dataset("counted")
    def counted(path):
        calls.append(path)
        return list(digits.images[:300] / 16), digits.target[:300]

    settings = parse_overrides([*TINY, *LOCAL, "data.name=counted", "method.name=pixels", "seeds=3"])
    fbcc.ablate({"variants": {"only": {}}}, settings, workspace=tmp_path)
    assert len(calls) == 1
