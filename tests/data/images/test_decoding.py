"""Each awkward file must give the pixels of its clean equivalent, or be refused for the true reason."""

import base64
import io
import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from fbcc import BadInput, ContinualClusterer
from fbcc.data.images.decoding import decode
from fbcc.data.images.finding import find_images
from fbcc.data.images.reading import iter_images
from fbcc.data.images.shape import Framing, Shape, to_square
from tests.forks import ROOT
from tests.planted import picture

SHAPE = Shape(3, 16)
CORNERS = np.array([[[255, 0, 0], [0, 200, 40], [9, 9, 9]], [[0, 0, 255], [255, 255, 255], [200, 200, 0]]], np.uint8)
COLOUR = Image.fromarray(CORNERS).resize((72, 48), Image.Resampling.BILINEAR)
GREY = COLOUR.getchannel("R")
RGB, LEVELS = np.asarray(COLOUR, np.uint16), np.asarray(GREY, np.uint16)
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAAAERA
AAIAAQAAAAAB7AABAAAAAAAAAL8AAgAAAAACqwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQAC
AABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAA
AAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBJZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQANAAaA
AAAAFGlzcGUAAAAAAAAAQAAAAEgAAAAoY2xhcAAAADAAAAABAAAASAAAAAH////wAAAAAgAAAAAAAAACAAAAEHBpeGkAAAAAAwgICAAAAAlpcm90AwAA
ABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAOttZGF0AAAAuygBry73BpTiZlwnqQRIviGFF7MMYtBtUmY8
nDx6487DDYTQNcqfnmH3txCRcYfF8l95rnrD1vzMHNsiCCRFbtM2E47/Zz3gtHhFpa7/Ar3qoIX7UtfwaZ/Mg91delfWx3R4n0EQoCbmdVPG8tpnbHxX
j17/AvjtmxZapvs4HwHw77c+nw+qz4WRct65gYjylRSIIOd2Ewv0KUSWXULz1b7I6FADX+dmUkUqESWQslK5K2/Z8VLRZyrhZ4AAAAAGRXhpZgAATU0A
KgAAAAgAAQESAAMAAAABAAYAAAAAAAA=
"""
"""COLOUR, stored on its side as a phone does. pi-heif can only read."""


def assert_reads_as(path, clean, shape=SHAPE):
    pixels, remarks = decode(path, shape)
    assert pixels is not None, remarks
    assert np.abs(pixels.astype(int) - to_square(clean, shape)).mean() < 4
    return " ".join(remarks)


def test_every_format_is_found_whatever_its_name(tmp_path):
    kinds = {
        "a.gif": "GIF",
        "b.avif": "AVIF",
        "c.jfif": "JPEG",
        "d": "JPEG",
        "e.jpg_large": "PNG",
        "f.png": "WEBP",
        "g.ppm": "PPM",
    }
    for name, kind in kinds.items():
        COLOUR.save(tmp_path / name, kind, quality=95)
    (tmp_path / "h.HEIC").write_bytes(base64.b64decode(HEIC))
    (tmp_path / "LICENSE").write_text("not an image")
    assert [path.name for path in find_images(tmp_path)] == [*kinds, "h.HEIC"]
    assert [assert_reads_as(path, COLOUR) for path in find_images(tmp_path)] == [""] * 8


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    COLOUR.save(whole := io.BytesIO(), "JPEG", quality=95, progressive=progressive)
    (path := tmp_path / "a.jpg").write_bytes(whole.getvalue()[:-2])
    assert_reads_as(path, COLOUR)
    for share in (0.1, 0.6, 0.7, 0.9):
        path.write_bytes(whole.getvalue()[: int(share * whole.tell())])
        assert decode(path, SHAPE).pixels is None


def test_a_jpeg_of_200_megapixels_is_read_at_a_reduced_scale(tmp_path):
    GREY.resize((17400, 11600), Image.Resampling.NEAREST).save(tmp_path / "a.jpg", quality=30)
    assert_reads_as(tmp_path / "a.jpg", GREY)


def test_odd_and_large_metadata(tmp_path):
    resolution_as_text = struct.pack("<IH HHII HHI4s I", 8, 2, 274, 3, 1, 6, 282, 2, 2, b"7", 0)
    COLOUR.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + resolution_as_text, quality=95)
    COLOUR.save(tmp_path / "b.jpg", exif=b"Exif\0\0rubbish", quality=95)
    (history := PngImagePlugin.PngInfo()).add_text("history", "x" * 3_000_000, zip=True)
    COLOUR.save(tmp_path / "c.png", pnginfo=history)
    COLOUR.save(tmp_path / "d.png", icc_profile=b"rubbish")
    assert ["colour profile" in assert_reads_as(path, COLOUR) for path in find_images(tmp_path)] == [0, 0, 0, 1]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiffs_are_turned_upright(tmp_path, orientation):
    def shown(image):
        (copy := image.copy()).getexif()[274] = orientation
        return ImageOps.exif_transpose(copy)

    for mode in ("L", "P", "RGBA"):
        COLOUR.convert(mode).save(tmp_path / "a.tif", tiffinfo={274: orientation})
        assert_reads_as(tmp_path / "a.tif", shown(COLOUR.convert(mode)))
    tifffile.imwrite(tmp_path / "a.tif", LEVELS * 257, extratags=[(274, "H", 1, orientation)])
    assert_reads_as(tmp_path / "a.tif", shown(GREY))


TIFFS = {
    "12 bits": (LEVELS * 16, {}, GREY, True),
    "12 bits in colour": (RGB * 16, {"compression": "lzw"}, COLOUR, True),
    "packed 12 bits": (LEVELS * 16, {"bitspersample": 12}, GREY, False),
    "32 bits": (LEVELS.astype("u4") << 20, {}, GREY, True),
    "signed": (LEVELS.astype("i2") * 8 - 1000, {}, GREY, True),
    "kelvin": (LEVELS.astype("f4") + 300, {}, GREY, True),
    "float64": (LEVELS / 255, {}, GREY, False),
    "float in colour": (RGB.astype("f2") / 255, {"photometric": "rgb"}, COLOUR, False),
    "planes": (RGB.transpose(2, 0, 1) * 257, {"photometric": "rgb", "planarconfig": "separate"}, COLOUR, False),
    "big": (LEVELS.astype("u1"), {"bigtiff": True, "byteorder": ">"}, GREY, False),
    "inverted": (65535 - LEVELS * 257, {"photometric": "miniswhite"}, GREY, False),
    "clear": (np.dstack([RGB * 257, 0 * LEVELS]), {"extrasamples": ["unassalpha"]}, Image.new("L", (9, 9), 255), False),
}


@pytest.mark.parametrize("name", TIFFS)
def test_tiffs_keep_their_contrast(tmp_path, name):
    values, options, clean, stretched = TIFFS[name]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert ("brightened" in assert_reads_as(tmp_path / "a.tif", clean)) == stretched


def test_what_cannot_be_read_whole_is_named(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([LEVELS] * 5).astype("u1"), photometric="minisblack")
    COLOUR.save(tmp_path / "moving.gif", save_all=True, append_images=[GREY])
    COLOUR.resize((200, 20)).save(tmp_path / "wide.png")
    Image.merge("LA", [Image.new("L", GREY.size, 255), GREY]).save(tmp_path / "icon.png")
    COLOUR.save(tmp_path / "raw.dng", "TIFF")
    assert len(list(iter_images(find_images(tmp_path), SHAPE, skip_damaged=False))) == 4
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    for cause, name in [
        ("not read", "raw.dng"),
        ("first of", "stack.tif"),
        ("first of", "moving.gif"),
        ("fit=pad", "wide.png"),
        ("background=", "icon.png"),
    ]:
        assert any(cause in each and name in each for each in warnings)

    tifffile.imwrite(tmp_path / "bands.tif", np.dstack([LEVELS] * 5), photometric="minisblack", planarconfig="contig")
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(BadInput, match=r"(?s)bands.tif: it has 5 bands.*pipe.jpg: not an ordinary file"):
        list(iter_images(find_images(tmp_path), SHAPE, skip_damaged=False))


def swapped(image):
    """With red and blue exchanged, and a profile that says so."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red, blue = srgb.index(b"rXYZ"), srgb.index(b"bXYZ")
    (profile := bytearray(srgb))[red], profile[blue] = b"br"
    (stored := Image.merge("RGB", image.split()[::-1])).info["icc_profile"] = bytes(profile)
    return stored


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
def test_colour_profiles_are_followed_unless_colours_are_raw(tmp_path, name):
    swapped(COLOUR).save(tmp_path / name, **swapped(COLOUR).info, **({"quality": 98} if name != "a.tif" else {}))
    assert_reads_as(tmp_path / name, COLOUR)
    assert_reads_as(tmp_path / name, swapped(COLOUR), Shape(3, 16, Framing(colours="raw")))


def test_padding_keeps_the_whole_image_on_the_background():
    (image := Image.new("LA", (64, 16))).paste((255, 255), (0, 0, 16, 16))
    expected = np.zeros((16, 16))
    expected[6:10, :4] = 255
    assert np.abs(to_square(image, Shape(1, 16, Framing("pad", "black")))[0] - expected).max() < 25
    assert to_square(Image.new("L", (999, 1)), Shape(3, 8, Framing("pad"))).min() == 0


def test_a_model_keeps_the_preprocessing_that_it_began_with(tmp_path):
    def in_a_corner(kind, seed):
        (canvas := Image.new("RGB", (96, 24))).paste(picture(kind, seed))
        return canvas

    images = [in_a_corner(kind, seed) for kind in (0, 1) for seed in range(10)]
    ContinualClusterer(2, "digits", {"method.name": "pixels", "data.fit": "pad"}).fit(images).save(tmp_path)
    stored = ContinualClusterer.load(tmp_path).partial_fit([picture(4, seed) for seed in range(5)], n_clusters=1)
    assert stored.score(images, np.repeat([0, 1], 10)) == 1
    with pytest.raises(BadInput, match="fit was pad, now crop"):
        stored.set_params(settings={"data.fit": "crop"}).partial_fit(images)

    released, plain = ContinualClusterer.load(ROOT / "tests/fixtures/format-1/model"), swapped(COLOUR)
    plain.info.clear()
    assert (released.transform([swapped(COLOUR)]) == released.transform([plain])).all()
