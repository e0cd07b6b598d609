"""Why a winner won, on scores whose causes are planted."""

import numpy as np
import pytest
import yaml
from fbcc.roots.ablations import winner
from fbcc.roots.ablations.report import Outcome, compare_variants
from fbcc.roots.ablations.spec import collect_inputs

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.ablations.test_reports import result
from tests.support import tiny

ENTROPY, CLUSTERING, STUDENT = "method.weights.entropy", "method.weights.clustering", "method.student"
CHOSEN = {ENTROPY: 2.0, CLUSTERING: 3.0, STUDENT: "tiny", "method.students": 3}


def finished_search(workspace, chosen, best=1, **winners_own):
    configs = [tiny(), tiny(*(f"{key}={value}" for key, value in chosen.items()))]
    trials = [{"config": config.model_dump(mode="json") | winners_own, "chosen": chosen} for config in configs]
    summary = {"name": "s", "trials": trials, "best": {"trial": best}, "objectives": ["known/acc"]}
    summary["candidates"] = [{"seeds": 5, "selection": None}]
    storage.write_record(workspace / "searches/s/result.json", summary)


def explained(load, tmp_path, gain):
    finished_search(tmp_path, CHOSEN)
    study, outcomes = load("winner", "search=s"), []
    luck = np.random.default_rng(0).normal(0.6, 0.05, len(study.seeds))
    assert study.seeds[0] == 6 and study.base.data.only_reserved and study.metrics == ["known/acc"]
    while waiting := study.variants[len(outcomes) :]:
        for variant in waiting:
            has = {key for key, value in CHOSEN.items() if variant.config.flat()[key] == value}
            scores = luck + gain(has)
            outcomes.append(Outcome(dict(zip(study.seeds, map(result, scores), strict=True)), {}, variant))
        study = winner.with_next_variant(study, outcomes, Streams(Workspace(tmp_path)))
    return winner.explain(compare_variants(study, outcomes))


def test_the_one_change_that_matters_is_found_and_is_the_simplest_config(load, tmp_path):
    found = explained(load, tmp_path, lambda has: 0.1 * (ENTROPY in has))
    assert found.carrying == found.kept == [ENTROPY]
    assert "method.students" not in found.report.study.put_back, "the search left it as the preset has it"
    assert f"{ENTROPY}=2 carries the gain" in " ".join(found.write_sentences())
    simplest = yaml.safe_load(found.format_settings_file(collect_inputs([found.report.study]), tmp_path))["method"]
    assert (simplest["weights"]["entropy"], simplest["weights"]["clustering"], simplest["student"]) == (2, 1, "small")


def test_two_changes_that_need_each_other_are_both_kept(load, tmp_path):
    found = explained(load, tmp_path, lambda has: 0.1 * ({ENTROPY, STUDENT} <= has))
    assert set(found.carrying) == set(found.kept) == {ENTROPY, STUDENT}


def test_where_either_of_two_changes_suffices_the_simplest_config_still_has_the_gain(load, tmp_path):
    found = explained(load, tmp_path, lambda has: 0.1 * bool({ENTROPY, STUDENT} & has))
    assert not found.carrying and {ENTROPY, STUDENT} & set(found.kept) and len(found.kept) < 3


def test_a_winner_that_is_behind_leaves_the_base_preset(load, tmp_path):
    found = explained(load, tmp_path, lambda has: -0.02 * (ENTROPY in has))
    assert not found.kept and "which these seeds do not confirm" in found.write_sentences()[0]


def test_a_method_goes_back_with_all_its_settings(load, tmp_path):
    finished_search(tmp_path, {"method.name": "cassle", "method.temperature": 0.3, "augment.crop_area": 0.5})
    study = load("winner", "search=s")
    assert set(study.put_back) == {"method.name", "augment.crop_area"}
    assert study.variants[-1].config.method == tiny().method


def test_what_cannot_be_explained_is_refused(load, tmp_path):
    with pytest.raises(BadInput, match="say whose winner to explain"):
        load("winner")
    finished_search(tmp_path, CHOSEN, best=0)
    with pytest.raises(BadInput, match=r"the search 'ss' is not in .* Did you mean s\?"):
        load("winner", "search=ss")
    with pytest.raises(BadInput, match="the base preset won"):
        load("winner", "search=s")

    (tmp_path / "stored.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    finished_search(tmp_path, CHOSEN, plugins=[str(tmp_path / "stored.py")])
    with pytest.raises(BadInput, match=r"only when you name it. Add: plugins=\[.*stored.py"):
        load("winner", "search=s")
    assert not (tmp_path / "ran").exists()
