"""Time and peak memory of `fbcc learn` and `fbcc predict` on a folder of generated JPEG files.

Usage: python benchmarks/large_folder.py IMAGES [options for learn ...]
"""

import io
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image


def measure(*words: object) -> str:
    """Memory is the resident set less what is mapped from files, sampled every 50 ms."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "fbcc", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{words[0]} {time.perf_counter() - started:.0f} s, {peak / 2**20:.0f} MB"


with tempfile.TemporaryDirectory() as scratch:
    images, model, random = Path(scratch, "images"), Path(scratch, "model"), np.random.default_rng(0)
    images.mkdir()
    contents = []
    for _ in range(5000):
        Image.fromarray(random.integers(0, 255, (4, 4, 3), np.uint8)).resize((96, 64)).save(
            file := io.BytesIO(), "JPEG"
        )
        contents.append(file.getvalue())
    for number in range(int(sys.argv[1])):
        (images / f"{number}.jpg").write_bytes(contents[number % len(contents)])
    learned = measure("learn", model, images, "--clusters", 10, *sys.argv[2:])
    print(f"{sys.argv[1]} images: {learned}; {measure('predict', model, images, '--out', Path(scratch, 'out.csv'))}")
