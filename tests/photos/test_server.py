"""`fbcc model serve`, through one real server."""

import base64
import io
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from fbcc import ContinualClusterer
from tests.commands import Cli
from tests.planted import picture

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("server")]

IMAGES = [picture(kind, seed) for seed in range(12) for kind in (0, 1)]
AS_NPY, AS_JSON = {"Content-Type": "application/x-npy"}, {"Content-Type": "application/json"}


def png(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def npy(array):
    content = io.BytesIO()
    np.save(content, array, allow_pickle=True)
    return content.getvalue()


def request(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=60, **options)


def clusters(url, **options):
    return [answer["cluster"] for answer in request("POST", f"{url}/predict", **options).json()["predictions"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ContinualClusterer(2, "digits", {"train.epochs": 10}).fit(IMAGES).name(0, "<stripes>").save(folder)
    return folder


@pytest.fixture(scope="module")
def expected(model):
    labels = ContinualClusterer.load(model).predict(IMAGES).tolist()
    assert set(labels) == {0, 1}
    return labels


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    server = Cli(tmp_path_factory.mktemp("workspace")).start("model", "serve", model, "--port", 0, "--max-megabytes", 1)
    try:
        address = server.stdout.readline().split()[2].rstrip(".")
        assert address.startswith("http://127.0.0.1:")
        yield address
    finally:
        server.send_signal(signal.SIGTERM)
        errors = server.communicate(timeout=60)[1]
    assert "Traceback" not in errors


def test_every_form_of_request_gets_the_models_answer(url, expected):
    assert clusters(url, files=[("file", png(image)) for image in IMAGES]) == expected
    assert clusters(url, data=npy(np.stack(IMAGES)), headers=AS_NPY) == expected
    assert clusters(url, json={"inputs": np.stack(IMAGES).tolist()}) == expected
    assert clusters(url, json={"inputs": [base64.b64encode(png(image)).decode() for image in IMAGES]}) == expected
    assert clusters(url, data=npy(np.array(IMAGES[1])), headers=AS_NPY) == expected[1:2]
    assert clusters(url, json={"inputs": np.array(IMAGES[1]).tolist()}) == expected[1:2]
    assert (
        clusters(url, data=png(IMAGES[0]), headers={"Host": "localhost:1", "Origin": "http://localhost:1"})
        == expected[:1]
    )
    (answer,) = request("POST", f"{url}/predict", data=png(IMAGES[expected.index(0)])).json()["predictions"]
    assert answer["name"] == "<stripes>"


@pytest.mark.parametrize(
    "status, cause, options",
    [
        (400, "not 0", {"data": b""}),
        (400, "image 0", {"data": png(IMAGES[0])[:200]}),
        (400, "image 1", {"files": [("a", png(IMAGES[0])), ("b", b"text")]}),
        (400, "image 0", {"json": {"inputs": [[[1, 2], [3]]]}}),
        (400, "shape", {"json": {"inputs": [None]}}),
        (400, "pixels must be", {"json": {"inputs": [[["a"]]]}}),
        (400, "inputs", {"json": [1]}),
        (400, "application/json", {"data": b"[" * 100_000, "headers": AS_JSON}),
        (400, "pickle", {"data": npy(np.array([{}])), "headers": AS_NPY}),
        (400, "holds no image", {"data": npy(np.empty((5_000_000, 0))), "headers": AS_NPY}),
        (400, "application/x-npy", {"data": b"\x93NUMPY\x01\x00\x05\x00{'a:\n", "headers": AS_NPY}),
        (403, "this machine alone", {"data": png(IMAGES[0]), "headers": {"Host": "other.example"}}),
        (403, "other sites", {"data": png(IMAGES[0]), "headers": {"Origin": "http://other.example"}}),
        (403, "other sites", {"data": png(IMAGES[0]), "headers": {"Origin": "null"}}),
        (400, "boundary", {"data": b"x", "headers": {"Content-Type": "multipart/form-data"}}),
        (413, "limit is 1,000,000", {"data": bytes(3_000_000)}),
        (413, "limit", {"data": iter([bytes(600_000)] * 2)}),
        (413, "not 300", {"json": {"inputs": [[[0]]] * 300}}),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(url, status, cause, options):
    reply = request("POST", f"{url}/predict", **options)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_text_is_never_taken_for_a_path(url, tmp_path):
    IMAGES[0].save(tmp_path / "private.png")
    reply = request("POST", f"{url}/predict", json={"inputs": [str(tmp_path / "private.png")]})
    assert reply.status_code == 400
    assert "image 0" in reply.json()["error"]


def test_concurrent_requests_each_get_their_own_answer_and_are_counted(url, expected):
    before = request("GET", f"{url}/health").json()
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda image: clusters(url, files=[("file", png(image))] * 2), IMAGES * 2))
    assert answers == [[label, label] for label in expected * 2]
    counts = {"images": before["images"] + 96, "batches": before["batches"] + 48}
    assert request("GET", f"{url}/health").json() == {"status": "ok", "clusters": 2, **counts}


def test_a_change_to_the_model_shows_in_the_next_answer(url, model, expected):
    def name():
        return request("POST", f"{url}/predict", data=png(IMAGES[expected.index(1)])).json()["predictions"][0]["name"]

    assert name() == ""
    ContinualClusterer.load(model).name(1, "bars").save(model)
    assert name() == "bars"


def test_a_port_in_use_is_named(url, model, cli):
    assert "cannot listen" in cli.run("model", "serve", model, "--port", url.split(":")[2], status=2).stderr
