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


class SideProcess(ProcessPoolExecutor):
    """A child process that holds one `Side`."""

    def __init__(self, side_class: type[Side], config: Config):
        super().__init__(1, multiprocessing.get_context("spawn"), _build_side, (side_class, config))

    def call(self, method: str, *arguments: object) -> Any:
        """Call the side's method of this name, and wait for its result."""
        return self.submit(_call_side, method, *arguments).result()


def _build_side(side_class: type[Side], config: Config) -> None:
    global _side
    plugins.load(config.plugins)
    _side = side_class(config)


def _call_side(method: str, *arguments: object) -> Any:
    return getattr(_side, method)(*arguments)


def compare(config: Config, rounds: int, seconds: float) -> dict[str, Any]:
    """Time both sides, and return what `fbcc bench --json` prints. In each round, each runs for about `seconds`."""
    Model(config, SHAPE)  # Bad input is refused here, not in a child.
    with SideProcess(Baseline, config) as baseline, SideProcess(Product, config) as product:
        sides = {"baseline": baseline, "fbcc": product}
        log.info("Warming up")
        warm_up = {name: WARM_UP_STEPS * side.call("time_step", WARM_UP_STEPS) for name, side in sides.items()}
        steps = {name: math.ceil(seconds / side.call("time_step", 2)) for name, side in sides.items()}
        times: dict[str, list[float]] = {name: [] for name in sides}
        for number in range(1, rounds + 1):
            log.info("Round %d of %d", number, rounds)
            for name, side in sides.items():
                times[name].append(side.call("time_step", steps[name]))

        ratios = [slow / fast for slow, fast in zip(*times.values(), strict=True)]
        result = {"speedup": median(ratios), "speedup_by_round": ratios, "batch_size": config.train.batch_size}
        result |= product.call("describe_hardware") | {"torch": torch.__version__}
        for name, side in sides.items():
            step_seconds = median(times[name])
            result[name] = {
                "seconds_a_step": step_seconds,
                "images_per_second": config.train.batch_size / step_seconds,
                "peak_bytes": side.call("read_peak_bytes"),
            }
        step_seconds = median(times["fbcc"])
        peak_rate = product.call("measure_peak_rate")
        is_compiled = config.train.compile or config.train.cuda_graph
        return result | {
            "compile_seconds": max(0, warm_up["fbcc"] - WARM_UP_STEPS * step_seconds) if is_compiled else 0,
            "phases": product.call("time_phases", min(steps["fbcc"], 50)),
            "matrix_operations_per_second": peak_rate,
            "share_of_matrix_rate": product.call("count_step_operations") / step_seconds / peak_rate,
        }
