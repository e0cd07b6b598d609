"""`fbcc predict`."""

from fbcc.cli.console import Output
from fbcc.config import plugins
from fbcc.config.keys import Flat, require_known
from fbcc.config.schema import fields, validate
from fbcc.photos.prediction.output_files import PredictionPaths, format_csv, predict_to_files
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage.workspace import Workspace


def run(
    files: PredictionPaths,
    settings: Flat,
    cache_workspace: Workspace | None,
    output: Output,
    *,
    skip_damaged: bool,
    fast: bool,
) -> None:
    require_known(settings, ["plugins", *fields(ScaleSettings, "scale.")])
    plugins.load(settings.pop("plugins", None))
    scale = validate(ScaleSettings, {"workers": 0} | {key.removeprefix("scale."): settings[key] for key in settings})
    rows, messages = predict_to_files(
        files, scale, skip_damaged=skip_damaged, fast=fast, cache_workspace=cache_workspace
    )
    output.print_result({"predictions": rows}, "\n".join(messages) or format_csv(rows).rstrip())
