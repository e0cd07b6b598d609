"""Timing the two sides in turn, so that whatever else the machine is doing slows both alike."""

import logging
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import torch

from fbcc.bench.sides import SHAPE, WARM_UP_STEPS, Baseline, Product, Side
from fbcc.config import plugins
from fbcc.model.model import Model
from fbcc.runs.config import Config

log = logging.getLogger(__name__)

_side: Side  # In a child process.


class Process(ProcessPoolExecutor):
    def __init__(self, kind: type[Side], config: Config):
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (kind, config))

    def ask(self, name: str, *arguments: object) -> Any:
        return self.submit(_answer, name, *arguments).result()


def _start(kind: type[Side], config: Config) -> None:
    global _side
    plugins.load(config.plugins)
    _side = kind(config)


def _answer(name: str, *arguments: object) -> Any:
    return getattr(_side, name)(*arguments)


def compare(config: Config, rounds: int, seconds: float) -> dict[str, Any]:
    """What `fbcc bench --json` prints. In each round, each side runs for about `seconds`."""
    Model(config, SHAPE)  # Bad input is refused here, not in a child.
    with Process(Baseline, config) as baseline, Process(Product, config) as product:
        sides = {"baseline": baseline, "fbcc": product}
        log.info("Warming up")
        warm_up = {name: WARM_UP_STEPS * side.ask("seconds_a_step", WARM_UP_STEPS) for name, side in sides.items()}
        steps = {name: math.ceil(seconds / side.ask("seconds_a_step", 2)) for name, side in sides.items()}
        times: dict[str, list[float]] = {name: [] for name in sides}
        for number in range(1, rounds + 1):
            log.info("Round %d of %d", number, rounds)
            for name, side in sides.items():
                times[name].append(side.ask("seconds_a_step", steps[name]))

        ratios = [slow / fast for slow, fast in zip(*times.values(), strict=True)]
        result = {"speedup": median(ratios), "speedup_by_round": ratios, "batch_size": config.train.batch_size}
        result |= product.ask("hardware") | {"torch": torch.__version__}
        for name, side in sides.items():
            step = median(times[name])
            result[name] = {
                "seconds_a_step": step,
                "images_per_second": config.train.batch_size / step,
                "peak_bytes": side.ask("peak_bytes"),
            }
        step, rate = median(times["fbcc"]), product.ask("matrix_rate")
        prepared = config.train.compile or config.train.cuda_graph
        return result | {
            "compile_seconds": max(0, warm_up["fbcc"] - WARM_UP_STEPS * step) if prepared else 0,
            "phases": product.ask("phases", min(steps["fbcc"], 50)),
            "matrix_operations_per_second": rate,
            "share_of_matrix_rate": product.ask("operations_a_step") / step / rate,
        }
