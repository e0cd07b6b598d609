"""The server's latency and throughput, and how long a large gallery takes to open.

Usage: python benchmarks/shipping.py serve MODEL IMAGES   the server and its clients share this machine's cores
       python benchmarks/shipping.py gallery MODEL IMAGES   50,000 links to the images, with made-up answers
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests
from selenium import webdriver

from fbcc.data.entries import listed
from fbcc.model import folder as model_folder
from fbcc.model.prediction import Prediction
from fbcc.pages import gallery

REQUESTS, PICTURES = 96, 50_000
folder, files = Path(sys.argv[2]), listed(sys.argv[3])


def serve() -> None:
    def timed(file: Path) -> float:
        started = time.perf_counter()
        requests.post(f"{url}/predict", data=file.read_bytes(), timeout=600).raise_for_status()
        return 1000 * (time.perf_counter() - started)

    command = [sys.executable, "-m", "fbcc", "model", "serve", folder, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
            timed(files[0])
            for clients in (1, 4, 16):
                started = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    median, high = np.percentile(list(pool.map(timed, np.resize(files, REQUESTS))), [50, 95])
                rate = REQUESTS / (time.perf_counter() - started)
                print(f"{clients} at once: {rate:.1f} images/s, median {median:.0f} ms, 95% within {high:.0f} ms")
        finally:
            server.terminate()


def open_gallery(scratch: Path) -> None:
    model, random, pictures = model_folder.load(folder), np.random.default_rng(0), []
    for number in range(PICTURES):
        (link := scratch / f"IMG_{number}.jpg").symlink_to(files[number % len(files)].absolute())
        first, second = (
            model.table.clusters[each].number for each in random.choice(len(model.table.clusters), 2, False)
        )
        pictures.append((link, Prediction(1, first, random.random() ** 0.2, random.random(), number % 20 == 0, second)))
    (page := scratch / "page.html").write_bytes(gallery.page("Large", pictures, model, folder, page))
    options = webdriver.ChromeOptions()
    for flag in ["headless", "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    for _ in range(3):
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            browser.get(page.as_uri())
            painted = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"
            seconds = browser.execute_async_script(painted) / 1000
            print(
                f"{len(model.table.clusters)} clusters, {page.stat().st_size / 1e6:.0f} MB: drawn after {seconds:.2f} s"
            )


with tempfile.TemporaryDirectory() as temporary:
    serve() if sys.argv[1] == "serve" else open_gallery(Path(temporary))
