import base64
import io
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from fbcc import ContinualClusterer
from tests.support import picture

pytestmark = pytest.mark.slow


def png(image):
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_every_form_of_request_and_of_refusal(cli, tmp_path):
    images = [picture(kind, seed) for seed in range(12) for kind in (0, 1)]
    clusterer = ContinualClusterer(2, "digits", {"train.epochs": 10}).fit(images).name(0, "<stripes>")
    clusterer.save(tmp_path / "model")
    images[0].save(tmp_path / "private.png")
    expected = clusterer.predict(images).tolist()
    server = cli.start("model", "serve", tmp_path / "model", "--port", 0, "--max-megabytes", 1)
    try:
        url = server.stdout.readline().split()[2].rstrip(".")
        assert url.startswith("http://127.0.0.1:") and set(expected) == {0, 1}

        def post(**options):
            with requests.Session() as session:
                session.trust_env = False
                return session.post(f"{url}/predict", timeout=60, **options)

        def clusters(**options):
            return [each["cluster"] for each in post(**options).json()["predictions"]]

        np.save(array := io.BytesIO(), np.stack(images))
        as_npy, as_json = {"Content-Type": "application/x-npy"}, {"Content-Type": "application/json"}
        assert clusters(files=[("file", png(each)) for each in images]) == expected
        assert clusters(data=array.getvalue(), headers=as_npy) == expected
        assert clusters(json={"inputs": np.stack(images).tolist()}) == expected
        assert clusters(json={"inputs": [base64.b64encode(png(each)).decode() for each in images]}) == expected
        assert post(data=png(images[expected.index(0)])).json()["predictions"][0]["name"] == "<stripes>"

        np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
        for status, cause, options in [
            (400, "not 0", {"data": b""}),
            (400, "image 0", {"data": png(images[0])[:200]}),
            (400, "image 1", {"files": [("a", png(images[0])), ("b", b"text")]}),
            (400, "image 0", {"json": {"inputs": [str(tmp_path / "private.png")]}}),
            (400, "image 0", {"json": {"inputs": [[[1, 2], [3]]]}}),
            (400, "shape", {"json": {"inputs": [None]}}),
            (400, "pixels must be", {"json": {"inputs": [[["a"]]]}}),
            (400, "inputs", {"json": [1]}),
            (400, "application/json", {"data": b"[" * 100_000, "headers": as_json}),
            (400, "pickle", {"data": pickled.getvalue(), "headers": as_npy}),
            (400, "boundary", {"data": b"x", "headers": {"Content-Type": "multipart/form-data"}}),
            (413, "limit is 1,000,000", {"data": bytes(3_000_000)}),
            (413, "limit", {"data": iter([bytes(600_000)] * 2)}),
            (413, "not 300", {"json": {"inputs": [[[0]]] * 300}}),
        ]:
            reply = post(**options)
            assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text

        with ThreadPoolExecutor(12) as pool:
            assert [own for (own,) in pool.map(lambda each: clusters(data=png(each)), images * 4)] == expected * 4
        health = json.loads(requests.get(f"{url}/health", timeout=60, proxies={"http": ""}).text)
        assert health["status"] == "ok" and health["batches"] < health["images"] == 8 * 24 + 1
        assert (
            "cannot listen"
            in cli.run("model", "serve", tmp_path / "model", "--port", url.split(":")[2], status=2).stderr
        )
    finally:
        server.send_signal(signal.SIGTERM)
        errors = server.communicate(timeout=60)[1]
    assert "Traceback" not in errors
