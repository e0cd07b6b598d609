import csv

import numpy as np
import pandas as pd
import psutil
import pytest

from fbcc import BadInput, ContinualClusterer
from tests.commands import wait_for
from tests.planted import write_pictures
from tests.support import frozen_teacher


def test_a_kind_that_a_sample_would_miss_is_found(tmp_path):
    random = np.random.default_rng(0)
    kinds = np.append(random.integers(0, 4, 100_000), [4] * 15)
    rows = (7 * np.eye(16)[kinds] + random.normal(0, 0.4, (len(kinds), 16))).astype("f4")
    np.save(tmp_path / "rows.npy", rows)
    model = ContinualClusterer().fit(tmp_path / "rows.npy")
    assert len(set(model.labels_[-15:])) == 1 and np.sum(model.labels_ == model.labels_[-1]) == 15
    rows[90_000] = np.nan
    with pytest.raises(BadInput, match="row 90000"):
        model.partial_fit(rows)


def teacher(weights_file):
    return frozen_teacher(weights_file) | {"data.size": 64}


@pytest.mark.slow
@pytest.mark.cluster
def test_ray_data_gives_what_one_process_does_though_a_worker_is_lost(cli, tmp_path, weights_file):
    write_pictures(tmp_path / "photos", range(3), 40)
    (tmp_path / "photos/0-broken.png").write_text("x")
    words = ["photos", "--skip-damaged", *(f"{key}={value}" for key, value in teacher(weights_file).items())]
    cli.run("learn", "here", *words, cwd=tmp_path)
    assert "0-broken.png" in cli.run("learn", "spread", *words, "scale.workers=1", cwd=tmp_path).stderr

    (tmp_path / "list.txt").write_text("".join(f"{file}\n" for file in sorted((tmp_path / "photos").iterdir())) * 40)
    cli.run("predict", "here", "list.txt", "--skip-damaged", "--out", "here.csv", cwd=tmp_path)
    process = cli.start(
        "predict", "spread", "list.txt", "--skip-damaged", "--out", "spread.parquet", "scale.workers=1", cwd=tmp_path
    )
    wait_for(lambda: "Read " in process.stderr.readline(), process)
    (worker,) = [
        each for each in psutil.Process(process.pid).children(recursive=True) if "MapWorker" in " ".join(each.cmdline())
    ]
    worker.kill()
    assert process.communicate(timeout=600)[0].startswith("Wrote 4,800") and process.returncode == 0
    here, spread = (
        list(csv.DictReader((tmp_path / "here.csv").read_text().splitlines())),
        pd.read_parquet(tmp_path / "spread.parquet"),
    )
    assert [(row["path"], int(row["cluster"])) for row in here] == list(zip(spread.path, spread.cluster, strict=True))
    assert spread.confidence.tolist() == pytest.approx([float(row["confidence"]) for row in here], abs=1e-3)
    assert list(spread) == list(here[0]) and spread.cluster.nunique() >= 3
    cli.run("predict", "here", "photos/1-000.png", "--out", "spread.parquet", cwd=tmp_path)
