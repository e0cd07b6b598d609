import numpy as np
import optuna
import pytest
import yaml
from fbcc.roots.tune import trade_off
from fbcc.roots.tune.sampler import Sampler
from fbcc.roots.tune.selection import Candidate, choose, choose_finalists, select_in_rounds
from fbcc.roots.tune.settings import SelectSettings
from fbcc.roots.tune.trials import Trial, find_pareto_front, rank_trials

from fbcc.basics.errors import BadInput
from fbcc.experiments.seed_results import SeedResults
from fbcc.networks.students import build_student

ACC = "global/acc"


@pytest.mark.parametrize("name", ["digits", "fashion-mnist", "cifar10", "cifar100"])
def test_shipped_searches(load, name):
    search = load("data.name=digits", "teacher.arch=small", "data.size=32", source=name)
    assert {"method.students", "method.student", "method.weights.distillation"} <= search.space.dimensions.keys()
    assert search.objectives == ["known/acc" if "cifar" in name else ACC]
    assert all(dimension.contains(search.base.flat()[key]) for key, dimension in search.space.dimensions.items())


def test_the_supervised_search(load):
    search = load("data.name=digits", "data.holdout=0.2", source="fnc2")
    assert {"method.gamma", "method.temperature", "method.alpha_start"} <= search.space.dimensions.keys()
    assert search.objectives == ["class_il/acc"]
    assert all(dimension.contains(search.base.flat()[key]) for key, dimension in search.space.dimensions.items())


def test_choices_ranges_and_conditions(load):
    search = load("space.method.lr.student={log: [1e-4, 1e-2], when: {method.student: tiny}}")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [search.space.suggest(study.ask(), search.base.flat()) for _ in range(40)]
    assert {each["method.students"] for each in drawn} == {2, 3, 4, 5}
    assert all(("method.lr.student" in each) == (each["method.student"] == "tiny") for each in drawn)
    assert all(1e-4 <= each.get("method.lr.student", 1e-3) <= 1e-2 for each in drawn)
    assert "method.student" not in load("method.student=tiny").space.dimensions


def test_a_whole_number_may_have_an_exponent(load):
    search = load("space.train.first_epochs=[16,1e2]", "trials=2e1", "train.epochs=1e0")
    assert search.space.dimensions["train.first_epochs"].values == [16, 100]
    assert (search.settings.trials, search.base.train.epochs) == (20, 1)


def test_a_search_can_cover_several_methods(load, tmp_path):
    (tmp_path / "methods.yaml").write_text(
        "base: digits\nspace:\n  method.name: [fbcc, lump]\n"
        "  method.buffer: {choices: [16, 256], when: {method.name: lump}}\n"
    )
    search = load(source=str(tmp_path / "methods.yaml"))
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [search.space.suggest(study.ask(), search.base.flat()) for _ in range(20)]
    assert {(each["method.name"], "method.buffer" in each) for each in drawn} == {("fbcc", False), ("lump", True)}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("space.method.studnets=[2]", "Did you mean method.students"),
        ("space.method.students=[1,2]", "greater than or equal to 2"),
        ("space.method.students={range: [4, 2]}", "lower first"),
        ("space.method.weights.entropy={log: [0, 1]}", "above 0"),
        ("space.method.students={choices: [2], when: {method.student: tiny}}", "must come before"),
        ("space.seed=[1,2]", "cannot be searched"),
        ("objective=globl/acc", "Did you mean global/acc"),
        ("limits.global/acc=1", "not measured here"),
        ("method.name=lump", "method.students has no effect on this lump model"),
        ("method.distill_from=teacher", "space.method.students has no effect"),
        ("space.teacher.stem=[small,imagenet]", "space.teacher.stem has no effect"),
        ("trails=3", "Did you mean trials"),
        ("space.train.epochs={min: 2, max: 5}", r"write its bounds as {range: \[2, 5\]}"),
        ("space.train.first_epochs=[16,1.5e0]", "train.first_epochs"),
    ],
)
def test_bad_searches(load, word, message):
    with pytest.raises(BadInput, match=message):
        load(word)


def test_no_comparison_is_made_where_m_has_shown_for_only_some_trials(load):
    assert load("data.tasks=10").rungs == [2, 8]
    assert load("data.tasks=10", "method.students=3").rungs == [2, 4, 8]
    assert load("objective=[known,parameters]").rungs == []


def test_trials_stopped_before_m_mattered_do_not_steer_m(load):
    search = load("data.tasks=10")

    def suggestions(stopped_with, after_task):
        early = [(task, 0.99) for task in search.rungs if task <= after_task]
        trials = [Trial(n, {"method.students": 2 + n % 4}, "complete", {ACC: 0.5 + n / 100}) for n in range(12)]
        trials += [Trial(12 + n, {"method.students": stopped_with}, "pruned", early=early) for n in range(12)]
        sampler = Sampler(search, trials)
        assert sampler.study.best_trial.number == 11
        return [sampler.ask(24 + n).chosen["method.students"] for n in range(10)]

    assert suggestions(4, after_task=2) == suggestions(5, after_task=2)
    assert suggestions(4, after_task=8) != suggestions(5, after_task=8)


@pytest.mark.parametrize(("objective", "sign"), [("global", 1), ("global/forgetting", -1)])
def test_half_go_on_at_each_comparison_and_a_resumed_search_remembers_the_others(load, objective, sign):
    search = load("data.tasks=10", f"objective={objective}")
    early = [[(2, sign * value), (8, sign * value / 2)] for value in (0.5, 0.6, 0.7)]
    earlier = [Trial(n, {}, "complete", {search.objectives[0]: 0.1}, reports) for n, reports in enumerate(early)]

    def verdicts(*values):
        sampler = Sampler(search, earlier)
        trial = sampler.ask(3)
        return [sampler.is_behind(trial, task, sign * value) for task, value in zip((2, 8), values, strict=False)]

    assert verdicts(0.55) == [True]
    assert verdicts(0.65, 0.26) == [False, True]
    assert verdicts(0.65, 0.31) == [False, False]


def test_a_base_outside_the_space_is_trial_0_and_a_resumed_search_draws_afresh(load):
    search = load("space.method.student=[tiny,medium]")
    sampler = Sampler(search, [])
    base, first = sampler.ask(0), sampler.ask(1)
    assert base.chosen["method.student"] == "small" != first.chosen["method.student"]
    assert Sampler(search, [base, first]).ask(2).chosen != first.chosen


def test_only_complete_trials_rank_and_the_front_comes_first(load):
    objectives = [ACC, "parameters/total"]
    points = [(0.8, 100), (0.9, 300), (0.85, 400), (0.5, 50)]
    trials = [
        Trial(n, {"method.students": 2 + n}, "complete", dict(zip(objectives, point, strict=True)))
        for n, point in enumerate(points)
    ]
    trials += [Trial(4, {}, "pruned", early=[(2, 1.0)]), Trial(5, {}, "failed", early=[(2, 1.0)])]
    assert [trial.number for trial in find_pareto_front(trials, objectives)] == [0, 1, 3]
    assert [trial.number for trial in rank_trials(trials, objectives)] == [1, 0, 3, 2]
    assert [trial.number for trial in choose_finalists(load("select.top=1"), trials, load_result=None)] == [0, 1]


def seed_results(fresh, reserved):
    def result(chosen_on, reported_on):
        scores = {
            name: {"matrix": [[value]], "acc": value, "by_task": [value]}
            for name, value in (("global", chosen_on), ("reserved/global", reported_on))
        }
        return {"scores": scores, "parameters": {}, "stored": {}, "newest_task": {}, "seconds": 1, "weights": None}

    return SeedResults(dict(enumerate(map(result, fresh, reserved))), {})


def candidate(number, in_search, fresh, reserved):
    return Candidate(seed_results(fresh, reserved).finished, {}, Trial(number, {}, "complete", {ACC: in_search}))


def test_fresh_seeds_choose_and_reserved_images_judge():
    base = candidate(0, 0.6, [0.60, 0.62, 0.61], [0.60, 0.62, 0.61])
    lucky = candidate(1, 0.99, [0.5, 0.6, 0.7], [0.99, 0.99, 0.99])
    fragile = candidate(2, 0.9, [0.99, 0.99], [0.99, 0.99])
    for reserved, verdict in (([0.80, 0.81, 0.81], "better than"), ([0.55, 0.70, 0.60], "not distinguishable from")):
        solid = candidate(3, 0.7, [0.80, 0.82, 0.81], reserved)
        selection = choose([base, lucky, fragile, solid], ACC, seeds=3, margin=0.01)
        assert selection.winner is solid and selection.model is solid.finished[1]
        assert selection.verdict == f"{verdict} the base preset"


def test_m_is_searched_only_where_the_teacher_trains(load, weights_file):
    frozen = ["teacher.arch=test_resnet", f"teacher.pretrained={weights_file}", "teacher.input_size=32"]
    with pytest.raises(BadInput, match=r"method.students has no effect on this frozen model.*set method.name=fbcc"):
        load(*frozen, "method.name=frozen")
    assert "method.students" in load(*frozen, "teacher.fine_tune=true").space.dimensions
    with pytest.raises(BadInput, match=r"augment.crop_area has no effect on this fbcc model"):
        load(*frozen)


def test_every_student_of_the_paper_fits_the_search_for_a_cpu(load):
    search = load("data.name=digits", source="students")
    students = [config.method.student for config in search.list_corners()]
    assert {"squeezenet1_1", "squeezenet1_0", "mobilenet_v3_small", "shufflenet_v2_x0_5"} <= set(students)
    assert all(build_student(name, 128, 1, search.base.data.size) for name in set(students))


def simulated(means, random, noise=0.01):
    """A selection among trials with these true scores, and how many seeds each was given."""
    fresh, reserved = np.array(means)[:, None] + noise * random.normal(size=(2, len(means), 20))

    def rerun(trials, count):
        return {n: seed_results(fresh[n, :count], reserved[n, :count]) for n in (each.number for each in trials)}

    finalists = [Trial(number, {}, "complete") for number in range(len(means))]
    selection = select_in_rounds(finalists, rerun, ACC, SelectSettings(seeds=5, rounds=4), margin=0.01)
    return selection, [len(each.finished) for each in selection.candidates]


def test_seeds_go_to_the_close_candidates_until_the_verdict_is_settled():
    clear, seeds = simulated([0.5, 0.7, 0.6], np.random.default_rng(0))
    assert seeds == [5, 5, 5] and clear.sentence.startswith("Trial 1 is better than the base preset: global/acc")
    close, seeds = simulated([0.5, 0.5, 0.3], np.random.default_rng(0))
    assert seeds == [20, 20, 5] and not close.is_settled
    assert simulated([0.5, 0.3, 0.3], np.random.default_rng(0))[1] == [5, 5, 5]


def test_looking_after_every_round_keeps_false_verdicts_under_one_in_twenty():
    random = np.random.default_rng(0)
    assert 0.01 < np.mean([simulated([0.5, 0.5], random)[0].is_settled for _ in range(300)]) < 0.06
    assert np.mean([simulated([0.5, 0.515], random)[0].is_settled for _ in range(50)]) > 0.85


def test_the_best_within_a_parameter_budget():
    points = {0: (0.8, 100), 1: (0.9, 300), 2: (0.85, 400), 3: (0.5, 50), 4: (0.7, 120)}
    trials = [Trial(n, {}, "complete", {ACC: value}) for n, (value, _) in points.items()]
    front = trade_off.compute_front(trials, {n: size for n, (_, size) in points.items()}, ACC)
    assert [point["trial"] for point in front] == [3, 0, 1]
    listed = [{"number": n, "parameters": size} for n, (_, size) in points.items()]
    summary = {"trade_off": front, "trials": listed, "best": {"trial": 2}, "objectives": [ACC]}
    assert [trade_off.find_best_within(summary, most)["number"] for most in (50, 299, 399, 400)] == [3, 0, 1, 2]
    with pytest.raises(BadInput, match="the smallest keeps 50"):
        trade_off.find_best_within(summary, 49)


def test_a_choice_may_set_several_settings_together(load):
    search = load(
        source="""
        base: digits
        space:
          method.lr: [{first_teacher: 0.1, teacher: 0.1}, {first_teacher: 0.2, teacher: 0.2}]
          size: [{method.student: tiny, method.students: 5}, {method.student: medium}]
        """
    )
    sampler, chosen = Sampler(search, []), []
    for number in range(search.trials):
        trial = sampler.ask(number)
        assert search.is_inside(trial)
        method = search.config(trial.chosen).method
        chosen.append((method.lr.first_teacher, method.lr.teacher, method.student, method.students))
    sizes = [("tiny", 5), ("medium", 3)]
    assert sorted(chosen) == sorted(
        [(1e-3, 1e-3, "small", 3), *((rate, rate, *size) for rate in (0.1, 0.2) for size in sizes)]
    )
    assert not search.is_inside(Trial(1, trial.chosen | {"method.lr.teacher": 0.1, "method.lr.first_teacher": 0.2}))
    assert load(source=yaml.safe_dump({"space": search.space.to_dict()}, sort_keys=False)).space == search.space
    with pytest.raises(BadInput, match=r"space.size sets method.students, which is searched already"):
        load("space.size=[{method.students: 2}]")
