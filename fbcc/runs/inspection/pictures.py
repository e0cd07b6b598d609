"""A few images from each confusion, as the network got them. They never go to MLflow."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.config import schema
from fbcc.config.keys import flatten
from fbcc.data.inputs import RowShape
from fbcc.data.settings import DataSettings
from fbcc.reports.document import Strip
from fbcc.runs.inspection.confusions import Confusion
from fbcc.runs.streams import Streams

MAX_CONFUSIONS, MAX_GROUPS, PICTURES_PER_GROUP = 10, 3, 6
MAX_SIDE = 128


def make_strips(confusions: Sequence[Confusion], data_settings: dict[str, Any], streams: Streams) -> list[Strip]:
    """Return a row of pictures for each group of the worst confusions. Raises BadInput if they are not at hand."""
    stream, reader = streams.cut(schema.validate(DataSettings, flatten(data_settings)))
    if isinstance(reader.shape, RowShape):
        raise BadInput("the data holds embeddings")
    samples = [sample for task in stream.tasks for sample in (task.scored, task.reserved) if sample and sample.ids]
    positions: dict[str | int, int] = {}
    for sample in samples:
        assert sample.ids
        positions |= dict(zip(sample.ids.names.tolist(), sample.inputs.tolist(), strict=True))

    strips = []
    for confusion in confusions[:MAX_CONFUSIONS]:
        for place, group in enumerate(confusion.groups[:MAX_GROUPS]):
            found = [positions[name] for name in group.images if name in positions][:PICTURES_PER_GROUP]
            pictures = [_to_png(reader.table[position]) for position in found]
            heading = "" if place else confusion.describe()
            strips.append(Strip(heading, f"{group.label}, in cluster {group.cluster}", pictures))
    return strips


def _to_png(pixels: np.ndarray) -> bytes:
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()
