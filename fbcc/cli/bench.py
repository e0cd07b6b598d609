"""`fbcc bench`."""

from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.bench.comparison import compare
from fbcc.cli.console import Output, percent, table
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import preset_settings
from fbcc.runs.config import make_config
from fbcc.runtime.placement import place

OPEN = ["train.precision", "train.compile", "train.cuda_graph", "train.batch_size", "scale.gpu", "scale.cpus"]
OPEN += ["teacher.arch", "teacher.stem", "method.student", "plugins"]
"""The settings that both sides can follow, or that only speed the product up."""


def run(given: Flat, rounds: int, seconds: float, output: Output) -> None:
    overrides = {k: v for k, v in given.items() if k not in ("scale.workers", "tracking.enabled")}
    if closed := overrides.keys() - set(OPEN):
        raise BadInput(f"bench does not take {min(closed)}. It takes: {', '.join(OPEN)}")
    plugins.load(overrides.get("plugins"))
    config = make_config(preset_settings("paper-cifar10") | {"train.batch_size": 256, "scale.workers": 0} | overrides)
    place(config.scale)
    result = compare(config, rounds, seconds)
    output.result(result, describe(result))


def describe(result: dict[str, Any]) -> str:
    sides = [
        [name, f"{1000 * side['seconds_a_step']:,.1f}", f"{side['images_per_second']:,.0f}", side["peak_bytes"] >> 20]
        for name in ("baseline", "fbcc")
        for side in [result[name]]
    ]
    phases = [[part, f"{1000 * seconds:,.1f}"] for part, seconds in result["phases"].items()]
    ratios = result["speedup_by_round"]
    return "\n\n".join(
        [
            f"{result['device']}, {result['precision']}, batch {result['batch_size']}, torch {result['torch']}",
            table([["", "ms a step", "images/s", "peak MB"], *sides]),
            table([["part of an eager step", "ms"], *phases]),
            f"Speed-up: {result['speedup']:.2f}x (rounds: {min(ratios):.2f} to {max(ratios):.2f})\n"
            f"Compiling: {result['compile_seconds']:.0f} s\n"
            f"Arithmetic: {percent(result['share_of_matrix_rate'])}% of the "
            f"{result['matrix_operations_per_second'] / 1e9:,.0f} GFLOP/s that a large matrix product reaches",
        ]
    )
