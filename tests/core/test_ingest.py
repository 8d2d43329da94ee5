import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

import corejax
from corejax import CorejaxError
from corejax.core.crops import QUARTER_TURNS
from corejax.data.neighbours import Neighbours
from corejax.io import images
from tests.samples import ingested, noise, sections_table, smooth, snapshot

PICTURE = smooth(200, 60)


def as_image(store):
    rows, columns = store.layout.cells.max(0) + 1
    px = store.patch_px
    return (
        store.patches.reshape(rows, columns, px, px, 3).swapaxes(1, 2).reshape(rows * px, columns * px, 3).astype(int)
    )


def png(width, height, depth, data):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("name", "mode", "loss"),
    [
        ("a.png", "RGB", 0),
        ("carotte é 1.BMP", "RGB", 0),
        ("a.TIF", "RGB", 0),
        ("a.Jpg", "RGB", 3),
        ("a.tiff", "CMYK", 0),
        ("a.jpeg", "CMYK", 3),
        ("a.png", "RGBA", 0),
        ("a.png", "P", 20),
    ],
)
def test_formats_and_modes_give_the_same_patches(tmp_path, name, mode, loss):
    Image.fromarray(PICTURE).convert(mode).save(tmp_path / name)
    assert np.abs(as_image(ingested(tmp_path, {"image": name})) - PICTURE).mean() <= loss


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png"])
def test_16_bits_are_scaled(tmp_path, name):
    deep = PICTURE.astype(np.uint16) * 257
    if name == "colour.png":
        (tmp_path / name).write_bytes(png(60, 200, 16, b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep)))
    else:
        Image.fromarray(deep[..., 1]).save(tmp_path / name)
    expected = PICTURE if name == "colour.png" else PICTURE[..., [1, 1, 1]]
    np.testing.assert_array_equal(as_image(ingested(tmp_path, {"image": name})), expected)


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    Image.fromarray(PICTURE[..., [1, 0, 2]]).save(tmp_path / "a.png", icc_profile=swapped)
    assert np.abs(as_image(ingested(tmp_path, {"image": "a.png"})) - PICTURE).max() <= 2


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_comes_once_and_before_the_crop(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(np.pad(PICTURE, ((0, 0), (16, 0), (0, 0)), "edge"))).save(tmp_path / name, exif=exif)
    assert np.abs(as_image(ingested(tmp_path, {"image": name, "crop_left": 16})) - PICTURE).mean() < 3


def test_transparent_and_flat_patches_are_left_out(tmp_path):
    pixels = np.dstack([noise(200, 60), np.full((200, 60), 255, np.uint8)])
    pixels[:, :10, 3], pixels[:10, :, :3] = 0, (9, 80, 200)
    table = ingested(tmp_path, {"image": pixels}).layout.table
    assert len(table) == 19 * 5 and table.x_mm.min() == 15 and table.depth_m.min() == 0.015


def test_banded_resampling_equals_one_resize(monkeypatch):
    image = Image.fromarray(noise(300, 70))
    whole = images.resample(image, (3.5, 10, 60, 290.5), (20, 90))
    monkeypatch.setattr(images, "_BAND_PIXELS", 2000)
    assert np.abs(images.resample(image, (3.5, 10, 60, 290.5), (20, 90)).astype(int) - whole).max() <= 1


@given(
    st.sampled_from(list(QUARTER_TURNS)), st.floats(0.8, 4), st.integers(0, 9), st.integers(0, 9), st.integers(45, 70)
)
def test_positions_survive_any_orientation_crop_and_scale(tmp_path_factory, up, px_per_mm, left, top, width_mm):
    height, width = round(150 * px_per_mm), round(width_mm * px_per_mm)
    stored = np.rot90(smooth(height, width), -QUARTER_TURNS[up])
    crop = {
        "crop_left": left,
        "crop_top": top,
        "crop_right": left + stored.shape[1],
        "crop_bottom": top + stored.shape[0],
    }
    row = {"image": np.pad(stored, ((top, 3), (left, 5), (0, 0))), "up": up, "top_m": 3000, "bottom_m": 3000.15, **crop}
    store = ingested(tmp_path_factory.mktemp("p"), row, patch_px=8)
    table, colours = store.layout.table, store.patches.mean((1, 2)) / 255
    np.testing.assert_allclose((colours[:, 0] * (width - 1) + 0.5) * 150 / height, table.x_mm, atol=0.6)
    np.testing.assert_allclose(
        (colours[:, 1] * (height - 1) + 0.5) * 150 / height, (table.depth_m - 3000) * 1000, atol=0.6
    )
    found = store.layout.patches_at(table.hole.to_numpy(), table.depth_m.to_numpy() + 0.004, table.x_mm.to_numpy() - 4)
    np.testing.assert_array_equal(found, np.arange(len(store)))


def test_sections_of_different_scales_give_patches_of_one_size(tmp_path):
    store = ingested(tmp_path, {"image": smooth(200, 60)}, {"image": smooth(600, 180), "hole": "B"})
    assert np.abs(store.patches[:120].astype(int) - store.patches[120:]).max() <= 3


@given(
    st.lists(
        st.tuples(st.sampled_from("AB"), st.sampled_from([0, 0.05, 0.045, 0.104, 0.2]), st.booleans()),
        min_size=1,
        max_size=4,
        unique=True,
    )
)
def test_neighbours_are_symmetric_and_cross_no_hole_or_gap(tmp_path_factory, sections):
    rows = [
        {
            "image": noise(50, 80, i),
            "hole": hole,
            "top_m": 3000 + top,
            "bottom_m": 3000.05 + top,
            "geometry": ["flat", "cylinder"][round_],
        }
        for i, (hole, top, round_) in enumerate(sections)
    ]
    layout = ingested(tmp_path_factory.mktemp("n"), *rows).layout
    neighbours = Neighbours.within(layout.positions(), 1.5)
    pairs = {(i, j) for i in range(len(layout.cells)) for j in neighbours.of(i)}
    assert pairs == {(j, i) for i, j in pairs}
    a, b = (layout.table.iloc[list(ids)].reset_index() for ids in zip(*pairs, strict=True))
    assert (a.hole == b.hole).all() and set((a.depth_m - b.depth_m).abs().round(6)) == {0, 0.01}


@pytest.mark.parametrize(("geometry", "columns"), [("cylinder", {7, 0, 1}), ("flat", {0, 1})])
def test_a_cylinder_wraps(tmp_path, geometry, columns):
    layout = ingested(tmp_path, {"image": noise(200, 80), "geometry": geometry}).layout
    found = layout.cells[Neighbours.within(layout.positions(), 1.5).of(8)]
    assert set(map(tuple, found)) == {(row, column) for row in range(3) for column in columns} - {(1, 0)}


def test_a_360_scan_is_trimmed_cropped_and_rolled_to_its_guide_line(tmp_path):
    surface = noise(200, 200) // 4 + 100
    surface[:, 10] = (20, 40, 220)

    def scan(turn, border):
        rolled = np.roll(surface, turn, axis=1)
        return np.pad(np.hstack([rolled, rolled[:, :25]]), ((0, 0), (border, 7), (0, 0)))

    rows = [
        {"image": scan(turn, border), "hole": turn, "geometry": "cylinder", "diameter_mm": 63.66}
        for turn, border in [(0, 0), (73, 12)]
    ]
    store = ingested(tmp_path, *rows, guide_colour="blue")
    assert len(store) == 800
    np.testing.assert_array_equal(store.patches[:400], store.patches[400:])
    assert store.layout.table.x_mm[400] == pytest.approx(12 + 73 + 5, abs=1)  # still counted on the scan as given
    assert store.layout.patches_at(np.array(["73"]), np.array([0.005]), np.array([90.0])) == [400]


def test_all_bad_rows_are_named_at_once_and_nothing_is_made(tmp_path):
    for name in ("cut.png", "cut.jpg", "cut.tif"):
        Image.fromarray(noise(200, 60)).save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:3000])
    (tmp_path / "huge.png").write_bytes(png(30_000, 30_000, 8, b""))
    faults = [
        ({"image": "cut.png"}, "damaged"),
        ({"image": "cut.jpg"}, "damaged"),
        ({"image": "cut.tif"}, "damaged"),
        ({"image": "gone.png"}, "does not exist"),
        ({"image": "huge.png"}, "the limit"),
        ({"top_m": 1}, "not above"),
        ({"crop_right": 61}, "crop box"),
        ({"up": "north"}, "write top"),
        ({"image": noise(60, 600), "bottom_m": 1}, "on its side"),
        ({"bottom_m": 1.5}, "in feet"),
    ]
    with pytest.raises(CorejaxError) as caught:
        ingested(tmp_path, {}, *(row for row, _ in faults))
    for number, (line, (_, cause)) in enumerate(zip(str(caught.value).splitlines(), faults, strict=True), 3):
        assert f"sections.csv, row {number}: " in line and cause in line
    assert not (tmp_path / "run").exists()


def test_damage_that_only_decoding_finds_is_named_and_changes_nothing(tmp_path):
    ingested(tmp_path, {})
    before = snapshot(tmp_path / "run")
    Image.fromarray(noise(200, 60)).save(file := tmp_path / "bad.tif", compression="tiff_adobe_deflate")
    file.write_bytes(file.read_bytes()[:8] + bytes(500) + file.read_bytes()[508:])
    with pytest.raises(CorejaxError, match="row 4: .*bad.tif is damaged"):
        ingested(tmp_path, {}, {"top_m": 1, "bottom_m": 1.2, "hole": "B"}, {"image": "bad.tif", "hole": "C"})
    assert snapshot(tmp_path / "run") == before


def test_growing_keeps_ids_and_a_change_rebuilds(tmp_path):
    first = np.array(ingested(tmp_path, {"top_m": 1, "bottom_m": 1.2}, patch_mm=20).patches)
    grown = ingested(tmp_path, {"top_m": 1, "bottom_m": 1.2}, {})
    assert len(grown) == 60 and grown.generation == 0 and (grown.patches[:30] == first).all()
    assert (
        len(
            corejax.ingest(
                sections_table(tmp_path / "day", {"hole": "B", "image": noise(200, 60, 7)}),
                tmp_path / "run",
                append=True,
            )
        )
        == 90
    )
    rebuilt = ingested(tmp_path, {"top_m": 2, "bottom_m": 2.2})
    assert (
        len(rebuilt) == 30 and rebuilt.layout.table.depth_m[0] == 2.01 and len(list(rebuilt.folder.glob("*.bin"))) == 2
    )


def test_no_folder_but_our_own_is_written_to(tmp_path):
    table = sections_table(tmp_path, {})
    before = snapshot(tmp_path)
    with pytest.raises(CorejaxError, match="not a corejax run"):
        corejax.ingest(table, tmp_path)
    assert snapshot(tmp_path) == before


def test_located_images_weigh_depth(tmp_path):
    for i in range(3):
        Image.fromarray(noise(20, 30, i)).save(tmp_path / f"{i}.png")
    table = pd.DataFrame(
        {
            "image": ["0.png", "1.png", "2.png"],
            "Easting": [5e5, 5e5 + 2, 5e5],
            "Northing": 6e6,
            "depth_m": [900, 900, 902],
        }
    )
    table.to_csv(tmp_path / "survey.csv", index=False)
    layout = corejax.ingest(tmp_path / "survey.csv", tmp_path / "run").layout
    assert [set(Neighbours.within(layout.positions(weight), 1.5).of(0)) for weight in (2, 3)] == [{1, 2}, {1}]


@pytest.mark.parametrize(("name", "sections"), [("trays", 10), ("unrolled", 3)])
def test_real_scans_load(shared, tmp_path, name, sections):
    assert corejax.ingest(shared / name / "sections.csv", tmp_path).layout.table.section.nunique() == sections


def test_latitude_and_longitude_give_true_distances_across_the_date_line(tmp_path):
    places = [(60, 179.999), (60, -179.999), (60.001, 179.999), (50, 170)]
    for i in range(4):
        Image.fromarray(noise(20, 20, i)).save(tmp_path / f"{i}.png")
    pd.DataFrame(places, columns=["Lat", "Lon"]).assign(image=[f"{i}.png" for i in range(4)]).to_csv(
        tmp_path / "s.csv", index=False
    )
    layout = corejax.ingest(tmp_path / "s.csv", tmp_path / "run").layout
    assert list(layout.table) == ["image", "latitude", "longitude", "z_m"]
    np.testing.assert_allclose(
        np.linalg.norm(layout.places_m[1:] - layout.places_m[0], axis=1), [111.2, 111.2, 1_278_700], rtol=3e-3
    )
