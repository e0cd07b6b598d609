"""Heat maps of a run's scores.

A tracked run has about nine. Pillow draws them in 0.04 s, and matplotlib would take a second.
"""

import io
import math
from collections.abc import Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

SIDE, LEFT, TOP = 360, 90, 36
"""The grid's size and place, in pixels."""
MAX_LABELLED_TASKS = 12
LIGHTEST, DARKEST = (240, 246, 252), (8, 48, 107)
FONT = ImageFont.load_default(14)


def draw_heat_map(title: str, matrix: Sequence[Sequence[float]]) -> bytes:
    """Draw a PNG with a row after each task, and a column for each task scored."""
    image = Image.new("RGB", (LEFT + SIDE + 16, TOP + SIDE + 48), "white")
    draw = ImageDraw.Draw(image)
    tasks = max(len(matrix), *map(len, matrix))
    cell = SIDE / tasks
    shows_numbers = tasks <= MAX_LABELLED_TASKS

    for after, row in enumerate(matrix):
        for task, score in enumerate(row):
            x, y = LEFT + task * cell, TOP + after * cell
            draw.rectangle((x, y, x + cell, y + cell), _to_colour(score))
            if shows_numbers:
                colour = "white" if score > 0.55 else "black"
                _draw_label(draw, x + cell / 2, y + cell / 2, f"{100 * score:.0f}", colour)
    tick_step = math.ceil(tasks / MAX_LABELLED_TASKS)
    for task in range(tick_step, tasks + 1, tick_step):
        _draw_label(draw, LEFT + (task - 0.5) * cell, TOP + SIDE + 12, str(task))
        _draw_label(draw, LEFT - 16, TOP + (task - 0.5) * cell, str(task))
    _draw_label(draw, LEFT + SIDE / 2, TOP / 2, f"{title}, %" if shows_numbers else f"{title} (darker is higher)")
    _draw_label(draw, LEFT + SIDE / 2, TOP + SIDE + 34, "task scored")
    _draw_label(draw, 30, TOP + SIDE / 2, "after\ntask")

    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _to_colour(score: float) -> tuple[int, ...]:
    share = min(1, max(0, score))
    return tuple(round(light + share * (dark - light)) for light, dark in zip(LIGHTEST, DARKEST, strict=True))


def _draw_label(draw: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str = "black") -> None:
    """Write text with its centre at (x, y)."""
    mask = _render_text_mask(text)
    draw.bitmap((round(x - mask.width / 2), round(y - mask.height / 2)), mask, colour)


@cache
def _render_text_mask(text: str) -> Image.Image:
    """Render the text as a stencil. Drawing text is most of the work, and the same few numbers recur."""
    left, top, right, bottom = map(round, ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, FONT))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, FONT)
    return mask
