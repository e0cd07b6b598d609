import logging

import numpy as np
import pytest
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data.images import decoding
from fbcc.data.images.cache import decode_to_disk
from fbcc.data.images.decoding import decode
from fbcc.data.images.finding import find_images
from fbcc.data.images.reading import iter_images
from fbcc.data.images.shape import Shape
from tests.planted import write_pictures

SHAPE = Shape(3, 8)
ORANGE = Image.new("RGB", (30, 20), (200, 100, 0))


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        *((name, ORANGE, (200, 100, 0)) for name in ("a.JPG", "a.jpeg", "a.Png", "a.webp", "a.BMP", "a.tif")),
        ("grey.png", Image.new("L", (9, 9), 70), (70, 70, 70)),
        ("palette.png", ORANGE.quantize(), (200, 100, 0)),
        ("cmyk.jpg", ORANGE.convert("CMYK"), (200, 100, 0)),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255, 255, 255)),
        ("grey-alpha.png", Image.new("LA", (9, 9), (0, 128)), (127, 127, 127)),
        ("deep.png", Image.fromarray(np.full((9, 9), 16384, np.uint16)), (64, 64, 64)),
        ("deep.tiff", Image.fromarray(np.full((9, 9), 16384, ">u2")), (64, 64, 64)),
        ("float.tiff", Image.fromarray(np.full((9, 9), 0.25, np.float32)), (64, 64, 64)),
        ("dot.png", Image.new("1", (1, 1), 1), (255, 255, 255)),
    ],
)
def test_formats_and_modes(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    (path,) = find_images(tmp_path)
    pixels = decode(path, SHAPE).pixels
    assert pixels.shape == (3, 8, 8)
    assert pixels[:, 4, 4].tolist() == pytest.approx(colour, abs=4)


def test_exif_rotation(tmp_path):
    image, exif = Image.new("L", (16, 16)), Image.Exif()
    image.paste(255, (0, 0, 8, 16))
    exif[0x0112] = 6  # Shown turned clockwise, so the white left half becomes the top.
    image.save(tmp_path / "a.jpg", exif=exif)
    pixels = decode(tmp_path / "a.jpg", SHAPE).pixels[0]
    assert pixels[0].min() > 240 and pixels[-1].max() < 15


def test_clutter_is_passed_over_and_reported(tmp_path, caplog):
    for place in ("", "夏 休み/deeper", ".ipynb_checkpoints", "__MACOSX"):
        write_pictures(tmp_path / place, [0], count=1)
    (tmp_path / "._0-000.png").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "loop").symlink_to(tmp_path)
    with caplog.at_level("INFO"):
        found = find_images(tmp_path)
    assert [str(path.relative_to(tmp_path)) for path in found] == ["0-000.png", "夏 休み/deeper/0-000.png"]
    assert "2 PNG; ignored 1 .txt" in caplog.text


def test_empty_folder_is_refused(tmp_path):
    (tmp_path / "a.dng").write_bytes(b"")
    with pytest.raises(BadInput, match=r"holds no JPEG.*1 \.dng"):
        find_images(tmp_path)


def test_damaged_and_oversized_files_are_all_listed_or_skipped(tmp_path, monkeypatch):
    folder = write_pictures(tmp_path / "images", [0], count=3)
    (folder / "0-001.png").write_bytes((folder / "0-001.png").read_bytes()[:200])
    (folder / "empty.jpg").write_bytes(b"")
    (folder / "gone.jpg").symlink_to(tmp_path / "nowhere")
    Image.new("L", (40, 40)).save(folder / "huge.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    paths = find_images(folder)
    with pytest.raises(BadInput, match=r"(?s)0-001.png.*empty.jpg.*gone.jpg.*huge.png: more than the limit of 1,000"):
        decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=False)
    pixels, readable = decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=True)
    assert readable.tolist() == [True, False, True, False, False, False]
    assert (pixels[1] == decode(paths[2], SHAPE).pixels).all()


def test_files_are_decoded_once_and_mapped(tmp_path, monkeypatch):
    paths = find_images(write_pictures(tmp_path / "images", [0], count=3))
    first, _ = decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=False)
    monkeypatch.setattr(decoding, "decode", None)
    again, _ = decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=False)
    assert (first == again).all() and not again.flags.owndata and not again.flags.writeable


@pytest.mark.parametrize(("brightest", "warned"), [(16, True), (200, False)])
def test_pixels_that_count_only_to_16_are_warned_of(caplog, brightest, warned):
    with caplog.at_level(logging.WARNING):
        list(iter_images([np.full((8, 8), brightest)], Shape(1, 8), skip_damaged=False))
    assert ("nearly black" in caplog.text) == warned


def test_a_damaged_cache_is_decoded_again(tmp_path):
    paths = find_images(write_pictures(tmp_path / "images", [0], count=3))
    first = decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=False)[0].copy()
    for content in (bytes(first.size), b"", b"x"):
        next(tmp_path.rglob("pixels.uint8")).write_bytes(content)
        assert (decode_to_disk(paths, SHAPE, tmp_path, skip_damaged=False)[0] == first).all()
