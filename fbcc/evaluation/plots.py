"""Heat maps of a run's scores. Every tracked run has several, and matplotlib is too slow for that."""

import io
from collections.abc import Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

SIDE, LEFT, TOP = 360, 90, 36
MOST_LABELLED_TASKS = 12
AT_NONE, AT_ALL = (240, 246, 252), (8, 48, 107)
FONT = ImageFont.load_default(14)


def heat_map(title: str, matrix: Sequence[Sequence[float]]) -> bytes:
    """A PNG with a row after each task, and a column for each task scored."""
    picture = Image.new("RGB", (LEFT + SIDE + 16, TOP + SIDE + 48), "white")
    pen, tasks = ImageDraw.Draw(picture), max(len(matrix), *map(len, matrix))
    cell, every = SIDE / tasks, -(-tasks // MOST_LABELLED_TASKS)

    def say(x: float, y: float, text: object, colour: str = "black") -> None:
        letters = _lettering(str(text))
        pen.bitmap((round(x - letters.width / 2), round(y - letters.height / 2)), letters, colour)

    for after, row in enumerate(matrix):
        for task, score in enumerate(row):
            x, y, share = LEFT + task * cell, TOP + after * cell, min(1, max(0, score))
            colour = tuple(round(low + share * (high - low)) for low, high in zip(AT_NONE, AT_ALL, strict=True))
            pen.rectangle((x, y, x + cell, y + cell), colour)
            if every == 1:
                say(x + cell / 2, y + cell / 2, f"{100 * score:.0f}", "white" if share > 0.55 else "black")
    for task in range(every, tasks + 1, every):
        say(LEFT + (task - 0.5) * cell, TOP + SIDE + 12, task)
        say(LEFT - 16, TOP + (task - 0.5) * cell, task)
    say(LEFT + SIDE / 2, TOP / 2, f"{title}, %" + " (darker is higher)" * (every > 1))
    say(LEFT + SIDE / 2, TOP + SIDE + 34, "task scored")
    say(30, TOP + SIDE / 2, "after\ntask")
    picture.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


@cache
def _lettering(text: str) -> Image.Image:
    """Drawing text is most of the work, and the same few numbers recur."""
    left, top, right, bottom = map(round, ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, FONT))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, FONT)
    return mask
