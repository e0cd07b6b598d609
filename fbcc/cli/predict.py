"""`fbcc predict`."""

import logging
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.config import plugins
from fbcc.config.keys import Flat, require_known
from fbcc.config.schema import fields, validate
from fbcc.data.entries import listed_together
from fbcc.model import folder as model_folder
from fbcc.photos.outputs import Outputs, as_csv, table_rows
from fbcc.photos.predict import predict
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(
    outputs: Outputs, settings: Flat, remember_in: Workspace | None, output: Output, *, skip_damaged: bool, fast: bool
) -> None:
    require_known(settings, ["plugins", *fields(ScaleSettings, "scale.")])
    plugins.load(settings.pop("plugins", None))
    scale = validate(ScaleSettings, {"workers": 0} | {key.removeprefix("scale."): settings[key] for key in settings})
    outputs.require_safe()
    model, entries = model_folder.load(outputs.model_folder), listed_together(outputs.sources)
    outputs.require_possible(model, entries)

    predictions = predict(model, entries, scale, skip_damaged=skip_damaged, fast=fast, remember_in=remember_in)
    if not predictions:
        raise BadInput("none of the images can be read")
    predicted = [
        (Path(str(index)) if model.takes_embeddings else entries[index], prediction)
        for index, prediction in predictions.items()
    ]
    rows = table_rows(model, predicted)
    written = outputs.write(model, predicted, rows)
    if unfamiliar := sum(bool(prediction.unfamiliar) for prediction in predictions.values()):
        log.info("%d of %d images resemble no cluster; see the column `unfamiliar`", unfamiliar, len(rows))
    output.result({"predictions": rows}, "\n".join(written) or as_csv(rows).rstrip())
