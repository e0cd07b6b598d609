"""The hint that a search's range is too narrow, and the commands that let a search grow."""

import shlex

import pytest
from fbcc.roots.tune.document import WIDEN, _suggest_growth
from fbcc.roots.tune.edges import find_edges
from fbcc.roots.tune.trials import Trial

WEIGHT = "method.weights.entropy"
SPACE = f"space: {{{WEIGHT}: {{log: [0.1, 10], when: {{method.name: fbcc}}}}, method.students: {{range: [2, 5]}}}}\n"


def make_trials(score):
    points = [{WEIGHT: 0.1 * 100 ** (step / 19), "method.students": 2 + step % 4} for step in range(20)]
    return [Trial(n, point, "complete", {"global/acc": score(*point.values())}) for n, point in enumerate(points)]


@pytest.mark.parametrize(
    ("score", "edges"),
    [
        (lambda weight, students: weight, [(WEIGHT, "upper", [0.1, 100])]),
        (lambda weight, students: -weight, [(WEIGHT, "lower", [0.01, 10])]),
        (lambda weight, students: -abs(weight - 1), []),
        (lambda weight, students: -students - abs(weight - 1) / 100, []),  # No M is below 2.
        (lambda weight, students: students - abs(weight - 1) / 100, []),  # None above the tasks changes a run.
    ],
)
def test_only_an_edge_that_holds_the_best_trials_and_can_move_is_named(load, score, edges):
    assert find_edges(load(source=SPACE), make_trials(score)) == edges


def test_the_commands_widen_the_range_and_name_no_setting_twice(load):
    search = load(
        "name=s", "trials=20", f"space.{WEIGHT}={{log: [0.1, 10], when: {{method.name: fbcc}}}}", source=SPACE
    )
    steps = _suggest_growth(search, find_edges(search, make_trials(lambda weight, students: weight)))
    for command in steps.values():
        keys = [word.partition("=")[0] for word in shlex.split(command)[3:]]
        assert len(keys) == len(set(keys))
    wider = load(*shlex.split(steps[WIDEN])[3:], source=SPACE)
    dimension = wider.space.dimensions[WEIGHT]
    assert (dimension.values, dimension.when, wider.settings.trials) == ([0.1, 100], {"method.name": ["fbcc"]}, 40)
