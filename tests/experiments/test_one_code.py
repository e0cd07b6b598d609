"""After an upgrade, a verdict compares only runs of one learning code."""

import pytest

import fbcc
from fbcc import storage
from fbcc.config import code
from tests.experiments.test_ledger import SEARCH, VARIANTS, Lab


def as_an_earlier_release_left_it(workspace):
    for file in workspace.rglob("code.json"):
        digests = {piece: digest for piece, digest in storage.read_record(file).items() if piece != code.FBCC_SOURCE}
        storage.write_record(file, digests | {f"{code.SOURCE_PREFIX}0.0.1": "other"})


@pytest.mark.parametrize("kind", ["study", "search"])
def test_finished_work_stands_and_work_that_grows_makes_its_runs_again(tmp_path, kind):
    lab = Lab(tmp_path)
    data = {"data.path": lab.files[0]}

    def run(seeds):
        if kind == "search":
            return lab.tune("x", data | {"select.seeds": seeds, "select.floor": True})
        return lab.ablate("x", {"base": SEARCH["base"], "variants": VARIANTS, "seeds": seeds}, data)

    def list_compared():
        return {file: file.read_bytes() for file in lab.workspace.glob("*/x/*/*seed-*/result.json")}

    first, per_seed = run(2), 5 if kind == "search" else 2  # A search also has two floors and a ceiling.
    as_an_earlier_release_left_it(lab.workspace)
    old = list_compared()
    assert run(2)["outcome"] == first["outcome"] and list_compared() == old and len(old) == 2 * per_seed

    grown = run(3)
    new = list_compared()
    assert old.items() < new.items() and len(new) == (2 + 3) * per_seed
    assert "An earlier release made 4 runs" in " ".join(grown["warnings"])
    assert run(3)["outcome"] == grown["outcome"] and list_compared() == new
    assert fbcc.results(lab.workspace).kind.isin(["seed", "rerun"]).sum() == 10
