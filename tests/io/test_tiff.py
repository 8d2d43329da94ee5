"""One picture, in the forms that cameras and microscopes give it."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from corejax import CorejaxError
from corejax.io.images import as_rgb, inspect_images, load_image, resample
from tests.samples import smooth

PICTURE = smooth(50, 37)
GREY = PICTURE[..., 1]
_WHITE = {"u1": 255, "u2": 65535, "i2": 32767, "u4": 2**32 - 1, "f2": 1, "f4": 1, "f8": 1}


def read(path):
    return np.asarray(as_rgb(load_image(path))).astype(int)


def scaled(pixels, white, dtype):
    values = pixels / 255 * white
    return (values if white == 1 else values.round()).astype(dtype)


@settings(max_examples=150)
@given(
    kind=st.sampled_from(["rgb", "minisblack", "miniswhite", "separated"]),
    dtype=st.sampled_from(list(_WHITE)),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
    layout=st.sampled_from([{}, {"rowsperstrip": 7}, {"tile": (16, 32)}]),
    is_planar=st.booleans(),
    has_alpha=st.booleans(),
    has_preview=st.booleans(),
    bigtiff=st.booleans(),
)
def test_one_picture_in_many_forms(
    tmp_path, kind, dtype, byteorder, compression, layout, is_planar, has_alpha, has_preview, bigtiff
):
    inks = np.dstack([255 - PICTURE, 0 * GREY])
    stored = np.atleast_3d({"rgb": PICTURE, "minisblack": GREY, "miniswhite": 255 - GREY, "separated": inks}[kind])
    stored = np.dstack([stored, np.full_like(GREY, 255)]) if has_alpha else stored
    form = {"photometric": kind, "compression": compression, "extrasamples": ["unassalpha"] * has_alpha, **layout}
    if stored.shape[-1] > 1:
        form["planarconfig"] = "separate" if is_planar else "contig"
    stored = (np.moveaxis(stored, -1, 0) if is_planar else stored).squeeze()
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=byteorder, bigtiff=bigtiff) as file:
        if has_preview:
            file.write(np.zeros((10, 8, 3), np.uint8), subfiletype=1, metadata=None)
        file.write(scaled(stored, _WHITE[dtype], dtype), metadata=None, **form)
    expected = np.dstack([GREY] * 3) if kind.startswith("minis") else PICTURE
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), expected)
    assert inspect_images([tmp_path / "a.tif"])[tmp_path / "a.tif"].size == (37, 50)


@pytest.mark.parametrize(
    ("bits", "form"),
    [
        (12, {}),
        (12, {"bitspersample": 12}),
        *((n, {"extratags": [(281, "H", 3, (2**n - 1,) * 3)]}) for n in (10, 12, 14)),
    ],
)
def test_fewer_than_16_bits_fill_the_range(tmp_path, bits, form):
    tifffile.imwrite(tmp_path / "a.tif", scaled(PICTURE, 2**bits - 1, "u2"), photometric="rgb", **form)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), PICTURE)


@pytest.mark.parametrize("order", [None, [2, 0, 1]])
def test_an_imagej_composite_has_all_its_channels(tmp_path, order):
    metadata = {"axes": "CYX", "mode": "composite"}
    if order:
        metadata["LUTs"] = [(np.eye(3)[channel, :, None] * np.arange(256)).astype(np.uint8) for channel in order]
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(PICTURE, -1, 0)[order or [0, 1, 2]], imagej=True, metadata=metadata
    )
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), PICTURE)


@pytest.mark.parametrize(
    ("mode", "compression", "loss"),
    [
        ("P", None, 0),
        ("1", "group4", 0),
        ("RGB", "jpeg", 3),
        ("YCbCr", "jpeg", 3),
        ("YCbCr", None, 1),
        ("LAB", None, 1),
    ],
)
def test_other_kinds_of_pixel(tmp_path, mode, compression, loss):
    image = Image.fromarray(PICTURE).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    assert np.abs(read(tmp_path / "a.tif") - np.asarray(image.convert("RGB"))).mean() <= loss


def test_a_transparent_grey_value_of_16_bits_is_no_core(tmp_path):
    grey = np.full((20, 10), 180 * 257, np.uint16)
    grey[10:] += 1  # the same, once it has 8 bits
    Image.fromarray(grey).save(tmp_path / "a.png", transparency=180 * 257 + 1)
    pixels = resample(load_image(tmp_path / "a.png"), (0, 0, 10, 20), (10, 20))
    assert (pixels[:10] == [180, 180, 180, 255]).all() and not pixels[10:].any()


@pytest.mark.parametrize(
    ("pixels", "form", "cause"),
    [
        (np.stack([GREY] * 5), {"photometric": "minisblack"}, "a stack of 5 images"),
        (GREY.astype("f4"), {}, "floating-point pixels up to 255"),
        (GREY.astype("c8"), {}, "COMPLEX"),
        (GREY, {"photometric": "cfa"}, "CFA"),
        (np.dstack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "contig"}, "5 channels"),
    ],
)
def test_what_is_not_read_is_refused_by_its_true_name(tmp_path, pixels, form, cause):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **form)
    with pytest.raises(CorejaxError, match=f"holds .*{cause}.*which is not read"):
        load_image(tmp_path / "a.tif")


def test_another_format_is_named(tmp_path):
    (tmp_path / "a.tif").write_bytes(imagecodecs.jpeg2k_encode(PICTURE))
    with pytest.raises(CorejaxError, match="JPEG2000, which is not read"):
        load_image(tmp_path / "a.tif")
