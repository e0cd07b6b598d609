"""No image that made a choice also judges it, whatever builds on what. The runs' own predictions are the evidence."""

import numpy as np
import pytest
import yaml

import fbcc
from tests.planted import points

CLASSES, IMAGES = 4, 120
LABELS = np.repeat(range(CLASSES), IMAGES)
ROWS = points(range(CLASSES), IMAGES) + np.random.default_rng(0).normal(0, 0.3, (len(LABELS), 16))
QUICK = {"scale.workers": 0, "tracking.enabled": False, "scoring.spectral": False}
SEARCH = {
    "base": {"base": "features", "method.name": "kmeans", "data.tasks": 2, "data.holdout": 0.3},
    "trials": 2,
    "prune.enabled": False,
    "select": {"top": 1, "seeds": 2, "rounds": 1, "floor": False},
    "space": {"method.name": ["kmeans", "frozen"]},
}
VARIANTS = {"a": {}, "b": {"method.name": "frozen"}}


class Lab:
    """A workspace with several files of the same images. Each file has its own order, precision and scale."""

    def __init__(self, folder):
        self.workspace, self.originals = folder / "runs", {}
        for number, (dtype, scale) in enumerate([("f4", 1), ("f2", 1), ("f8", 7)]):
            order = np.random.default_rng(number).permutation(len(ROWS))
            np.savez(folder / f"{number}.npz", embeddings=(scale * ROWS[order]).astype(dtype), labels=LABELS[order])
            self.originals[str(folder / f"{number}.npz")] = order
        self.files = list(self.originals)

    def tune(self, name, settings):
        return fbcc.tune(SEARCH, QUICK | settings | {"name": name}, workspace=self.workspace)

    def ablate(self, name, study, settings):
        return fbcc.ablate({"seeds": 2} | study, QUICK | settings | {"name": name}, workspace=self.workspace)

    def scored(self, name, file, *, reserved=None):
        """The images that some work scored, as rows of ROWS."""
        table = fbcc.predictions(name, self.workspace)
        assert (LABELS[self.originals[file][table.image]] == table.label).all()
        chosen = table if reserved is None else table[table.reserved == reserved]
        return set(self.originals[file][chosen.image])


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_chain_of_searching_growing_warm_starting_and_studying(lab, seed):
    random, searches, checked = np.random.default_rng(seed), {}, 0

    def draw_data():
        choices = {"path": lab.files, "holdout": [0, 0.3, 0.4], "seed": [0, 1], "per_class": [None, 90]}
        return {f"data.{key}": values[random.integers(len(values))] for key, values in choices.items()}

    def spent_by(name):
        settings, parents = searches[name]
        return lab.scored(name, settings["data.path"], reserved=False).union(*map(spent_by, parents))

    for step in range(5):
        name, data = f"step-{step}", draw_data()
        parent = list(searches)[random.integers(len(searches))] if searches else None
        best = str(lab.workspace / f"searches/{parent}/best.yaml")
        action = random.choice(["grow", "warm start", "search its winner", "study"]) if parent else "search"
        try:
            if action == "study":
                result = lab.ablate(name, {"base": best, "variants": VARIANTS}, data)
                judged, spent = lab.scored(name, data["data.path"]), spent_by(parent)
            else:
                if action == "grow":
                    name, (data, parents) = parent, searches[parent]
                    data = data | {"select.seeds": data.get("select.seeds", 2) + 1}
                else:
                    data |= {"warm start": {"start_from": parent}, "search its winner": {"base": best}}.get(action, {})
                    parents = [parent] if parent else []
                result = lab.tune(name, data)
                searches[name] = data, parents
                judged, spent = lab.scored(name, data["data.path"], reserved=True), spent_by(name)
        except fbcc.BadInput as refusal:
            assert "has helped a search to choose" in str(refusal) or "cannot resume" in str(refusal)
            continue
        assert judged and spent and not judged & spent, action
        assert result["evidence"]["spent"] == 0 < result["evidence"]["images"] <= len(judged)
        checked += 1
    assert checked >= 2


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_a_tuned_study_judges_on_what_its_search_never_scored(lab, holdout):
    tuned = {key: value for key, value in SEARCH.items() if key != "base"}
    study = {"base": SEARCH["base"], "variants": {"plain": {}, "tuned": {"search": tuned}}}
    result = lab.ablate("s", study, {"data.path": lab.files[0], "data.holdout": holdout})
    judged = lab.scored("s", lab.files[0])
    assert not judged & lab.scored("s.tuned", lab.files[0])
    assert f"rests on {len(judged)} images, none of which helped to choose a variant" in " ".join(result["notes"])


@pytest.mark.parametrize("copy", [1, 2])
def test_tuning_on_a_copy_of_the_judging_file_is_refused(lab, copy):
    study = {"base": SEARCH["base"], "variants": {"tuned": {"search": {"space": SEARCH["space"]}}}}
    with pytest.raises(fbcc.BadInput, match="the tuning data holds"):
        lab.ablate("s", study, {"data.path": lab.files[0], "tuning.data.path": lab.files[copy]})


def test_a_winners_file_keeps_its_promise_away_from_its_ledger(lab, tmp_path):
    best = lab.tune("first", {"data.path": lab.files[0]})["best"]["config"]
    spent = lab.scored("first", lab.files[0], reserved=False)
    best["tuned"]["ledger"] = str(tmp_path / "on another machine")
    (tmp_path / "best.yaml").write_text(yaml.safe_dump(best))
    lab.ablate("s", {"base": str(tmp_path / "best.yaml"), "variants": VARIANTS}, {"data.seed": 5})
    assert not lab.scored("s", lab.files[0]) & spent


def test_a_search_over_the_split_judges_on_what_none_of_its_trials_scored(lab):
    lab.tune("s", {"data.path": lab.files[0], "space.data.seed": [0, 1], "trials": 4})
    assert not lab.scored("s", lab.files[0], reserved=True) & lab.scored("s", lab.files[0], reserved=False)
    with pytest.raises(fbcc.BadInput, match="changes which images are reserved"):
        lab.tune("t", {"data.path": lab.files[0], "space.data.seed": {"range": [0, 9]}})
