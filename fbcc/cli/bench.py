"""`fbcc bench`."""

from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_percent
from fbcc.bench.comparison import compare
from fbcc.cli.console import Output, format_table
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.layers import load_preset
from fbcc.runs.config import make_config
from fbcc.runtime.placement import place

ALLOWED_KEYS = ["train.precision", "train.compile", "train.cuda_graph", "train.batch_size", "scale.gpu", "scale.cpus"]
ALLOWED_KEYS += ["teacher.arch", "teacher.stem", "method.student", "plugins"]
"""The settings that both sides can follow, or that only speed the product up."""


def run(settings: Flat, rounds: int, seconds: float, output: Output) -> None:
    overrides = {key: value for key, value in settings.items() if key not in ("scale.workers", "tracking.enabled")}
    if refused := overrides.keys() - set(ALLOWED_KEYS):
        raise BadInput(f"bench does not take {min(refused)}. It takes: {', '.join(ALLOWED_KEYS)}")
    plugins.load(overrides.get("plugins"))
    config = make_config(load_preset("paper-cifar10") | {"train.batch_size": 256, "scale.workers": 0} | overrides)
    place(config.scale)
    result = compare(config, rounds, seconds)
    output.print_result(result, _describe(result))


def _describe(result: dict[str, Any]) -> str:
    sides = []
    for name in ("baseline", "fbcc"):
        side = result[name]
        milliseconds = f"{1000 * side['seconds_a_step']:,.1f}"
        sides.append([name, milliseconds, f"{side['images_per_second']:,.0f}", side["peak_bytes"] >> 20])
    phases = [[phase, f"{1000 * seconds:,.1f}"] for phase, seconds in result["phases"].items()]
    ratios = result["speedup_by_round"]
    return "\n\n".join(
        [
            f"{result['device']}, {result['precision']}, batch {result['batch_size']}, torch {result['torch']}",
            format_table([["", "ms a step", "images/s", "peak MB"], *sides]),
            format_table([["part of an eager step", "ms"], *phases]),
            f"Speed-up: {result['speedup']:.2f}x (rounds: {min(ratios):.2f} to {max(ratios):.2f})\n"
            f"Compiling: {result['compile_seconds']:.0f} s\n"
            f"Arithmetic: {format_percent(result['share_of_matrix_rate'])}% of the "
            f"{result['matrix_operations_per_second'] / 1e9:,.0f} GFLOP/s that a large matrix product reaches",
        ]
    )
