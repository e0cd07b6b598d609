"""Lost replies and refusals, between a command and real S3 and MLflow servers."""

import io
import os
import random
import re
from collections import Counter
from urllib.parse import urlsplit

import boto3
import pytest

from fbcc import ContinualClusterer
from tests.cluster.proxy import LOST, proxy
from tests.cluster.servers import BUCKET, WORKSPACE
from tests.commands import Cli
from tests.planted import picture, points
from tests.support import LOCAL, TINY, as_words, frozen_teacher, on_rows

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
EXPIRED = b"<Error><Code>ExpiredToken</Code><Message>The provided token has expired.</Message></Error>"


def s3_port():
    return urlsplit(os.environ["AWS_ENDPOINT_URL"]).port


@pytest.mark.ci
def test_a_lock_outlasts_lost_replies_to_its_own_writes(s3):
    writes, cli = Counter(), Cli(WORKSPACE)

    def losing_every_other(request):
        if request.startswith(b"PUT") and b"/.lock " in request.partition(b"\r\n")[0]:
            writes["all"] += 1
            return LOST if writes["all"] % 2 else None

    with proxy(s3_port(), losing_every_other) as url:
        cli.env["AWS_ENDPOINT_URL"] = url
        done = cli.run("train", "digits", *TINY, *LOCAL, "name=lost-replies")
    assert writes["all"] >= 4 and "lock" not in done.stderr and "Waiting" not in done.stderr


@pytest.mark.ci
def test_odd_keys_are_read_and_an_expired_token_damages_no_image(s3, weights_file, tmp_path):
    for number, key in enumerate(["a::b.png", "twice//c.png", "d e+%20.png", "f.png"]):
        picture(number % 2, number).save(content := io.BytesIO(), "PNG")
        boto3.client("s3").put_object(Bucket=BUCKET, Key=f"odd/{key}", Body=content.getvalue())
    cli, teacher = Cli(tmp_path), as_words(frozen_teacher(weights_file))
    assert sum(cli.json("learn", tmp_path / "m", f"s3://{BUCKET}/odd", "--clusters", 2, *teacher)["sizes"]) == 4

    def refusing_one(request):
        if request.startswith(b"GET") and b"/f.png " in request:
            return b"HTTP/1.1 400 Bad Request\r\nContent-Length: %d\r\n\r\n%s" % (len(EXPIRED), EXPIRED)

    with proxy(s3_port(), refusing_one) as url:
        cli.env["AWS_ENDPOINT_URL"] = url
        refusal = cli.run("predict", tmp_path / "m", f"s3://{BUCKET}/odd", "--skip-damaged", status=1).stderr
    assert "cannot fetch s3://results/odd/f.png from S3" in refusal and "ExpiredToken" in refusal


@pytest.mark.ci
def test_what_mlflow_made_without_a_reply_is_made_once(cloud_cli, mlflow_server, tmp_path):
    made = Counter()

    def losing_every_creation(request):
        if creation := re.match(rb"POST \S+/([\w-]+)/create ", request):
            made[creation[1].decode()] += 1
            return LOST

    ContinualClusterer(preset="embeddings").partial_fit(points(range(2), 20), n_clusters=2).save(tmp_path / "unheard")
    cli, client = Cli(tmp_path / "work"), cloud_cli.mlflow
    with proxy(mlflow_server.port, losing_every_creation) as url:
        cli.env["MLFLOW_TRACKING_URI"] = url
        registered = cli.json("model", "register", tmp_path / "unheard")
    assert made == {"experiments": 1, "runs": 1, "registered-models": 1, "model-versions": 1}
    assert client.get_model_version_by_alias("unheard", "champion").run_id == registered["run_id"]
    assert client.get_run(registered["run_id"]).info.status == "FINISHED"


def test_a_search_ends_the_same_when_one_reply_in_twenty_is_lost(cloud_cli, mlflow_server, tmp_path):
    chance, lost = random.Random(0), []

    def losing_some(request):
        if chance.random() < 0.05:
            lost.append(request)
            return LOST

    space = {"sampler": "grid", "space.train.epochs": "[1,6]", "space.method.students": "[2,3]", "prune.enabled": False}
    (search := tmp_path / "small.yaml").write_text("select: {top: 1, seeds: 2, rounds: 1, floor: false}")
    words = ["tune", search, *TINY, *on_rows(), "train.epochs=1", "method.assignment=heads", *as_words(space)]
    steady = cloud_cli.json(*words, "name=steady", "scale.prefix_cache_gb=0")
    with proxy(s3_port(), losing_some, 0.03) as to_s3, proxy(mlflow_server.port, losing_some, 0.03) as to_mlflow:
        shaky_cli = Cli(WORKSPACE)
        shaky_cli.env |= {"AWS_ENDPOINT_URL": to_s3, "MLFLOW_TRACKING_URI": to_mlflow}
        shaky = shaky_cli.json(*words, "name=shaky", "tracking.experiment=shaky")

    assert len(lost) > 20 and not shaky["warnings"]
    assert not "".join(trial["reason"] or "" for trial in shaky["trials"])
    assert shaky["best"]["sentence"] == steady["best"]["sentence"]
    assert [trial["value"] for trial in shaky["trials"]] == [trial["value"] for trial in steady["trials"]]
    client = cloud_cli.mlflow
    assert client.get_model_version_by_alias("shaky", "champion").run_id == shaky["best"]["run_id"]
    runs = client.search_runs([client.get_experiment_by_name("shaky").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len(runs) == 1 + len(shaky["trials"]) + 2 * len(shaky["candidates"])
