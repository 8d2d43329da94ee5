"""Rows that are tilted, have lost core, or carry markers and boxes that are not rock."""

import lasio
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import corejax
from corejax import CorejaxError
from corejax.app.folder import Run
from corejax.app.label_record import LabelRecord
from corejax.core.crops import QUARTER_TURNS, CropBox
from corejax.core.row_marks import Marker
from corejax.core.trays.tray import Row, with_depths, with_depths_pinned
from tests.samples import TINY, ingested, noise, sections_table, smooth

BOX = {"crop_left": 100, "crop_top": 50, "crop_right": 160, "crop_bottom": 250}


@given(st.sampled_from(list(QUARTER_TURNS)), st.floats(-45, 45), st.floats(0, 1), st.floats(0, 1))
def test_a_place_comes_back_from_its_pixel(up, tilt_deg, across, down):
    crop = CropBox((10, 20, 310, 90), up, tilt_deg)
    assert np.allclose(crop.from_pixels(*crop.to_pixels(across, down)), (across, down))
    assert crop.down_at(crop.along_px(down)) == pytest.approx(down)


@pytest.mark.parametrize("up", QUARTER_TURNS)
def test_a_tilted_box_gives_the_patches_of_the_straight_photograph(tmp_path, up):
    pixels, row = smooth(300, 260), BOX | {"up": up, "bottom_m": 0.2 if up in ("top", "bottom") else 0.06}
    straight = ingested(tmp_path / "a", row | {"image": pixels})
    clockwise = np.asarray(Image.fromarray(pixels).rotate(-12, Image.Resampling.BICUBIC))
    tilted = ingested(tmp_path / "b", row | {"image": clockwise, "crop_tilt_deg": 12})
    assert np.abs(tilted.patches.astype(int) - straight.patches).max() <= 2


def test_lost_core_keeps_its_scale_and_its_neighbours_and_fills_its_span(tmp_path):
    whole = ingested(tmp_path / "a", {}, {"top_m": 0.2, "bottom_m": 0.4})
    lossy = ingested(tmp_path / "b", {"bottom_m": 0.5, "row_length_m": 0.2}, {"top_m": 0.5, "bottom_m": 0.7})
    assert np.array_equal(lossy.patches, whole.patches)
    assert np.allclose(lossy.layout.positions(), whole.layout.positions())
    table = lossy.layout.table
    assert np.allclose(table.depth_m.unique()[[0, 19, 20]], [0.0125, 0.4875, 0.505])
    found = lossy.layout.patches_at(table.hole.to_numpy(), table.depth_m.to_numpy(), table.x_mm.to_numpy())
    assert np.array_equal(found, np.arange(len(table)))


def test_a_marker_ties_its_pixel_to_its_depth(tmp_path):
    store = ingested(tmp_path, {"bottom_m": 1, "row_length_m": 0.2, "depth_markers": "150=0.15"})
    assert np.array_equal(store.patches, ingested(tmp_path / "plain", {}).patches)
    assert np.allclose(store.layout.table.depth_m.unique()[[0, 14, 15, 19]], [0.005, 0.145, 0.235, 0.915])
    assert np.allclose(store.layout.recovery, [1, 0.05 / 0.85])


@pytest.mark.parametrize("up", ["top", "bottom"])
def test_boxes_that_are_not_rock_give_no_patches(tmp_path, up):
    pixels = noise(200, 60) // 2
    pixels[40:80], pixels[120:140, :30] = 255 - pixels[40:80] // 8, 255 - pixels[120:140, :30] // 8
    store = ingested(tmp_path, {"image": pixels, "up": up, "not_rock_px": "0 40 60 80; 0 120 30 140"})
    assert len(store) == 120 - 24 - 6 and store.patches.max() < 128


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"not_rock_px": "1 2 3"}, "left top right bottom"),
        ({"not_rock_px": "9 2 3 4"}, "left top right bottom"),
        ({"depth_markers": "50"}, "pixel=depth"),
        ({"depth_markers": "50=0.1; 100=0.05"}, "do not run downhole"),
        ({"row_length_m": 0}, "row's length"),
        ({"row_length_m": 20}, "row_length_m or the crop box"),
        ({"crop_tilt_deg": 90}, "over the limit"),
    ],
)
def test_bad_cells_are_named(tmp_path, cells, message):
    with pytest.raises(CorejaxError, match=f"row 2: .*{message}"):
        ingested(tmp_path, cells)


def stacked(lengths_m):
    return [Row(CropBox((0, 70 * i, round(1000 * m), 70 * i + 60), "left"), m) for i, m in enumerate(lengths_m)]


def test_lost_core_is_spread_between_the_known_depths():
    rows = stacked([1, 1, 1])
    assert [row.top_m for row in with_depths(rows, 10, 16)] == [10, 12, 14]
    rows[1] = Row(rows[1].crop, 1, markers=(Marker(500, 11.5),))
    assert [row.top_m for row in with_depths(rows, 10, 16)] == [10, 11, 13]
    with pytest.raises(CorejaxError, match="depths must rise"):
        with_depths(rows, 12, 16)


@given(st.lists(st.tuples(st.floats(0.2, 1), st.floats(0.1, 3), st.sampled_from([0, 0, 0.4])), min_size=1, max_size=6))
def test_any_typed_depths_outlast_being_laid_again(typed):
    lengths_m, spans_m, gaps_m = np.array(typed).round(2).T
    bottoms_m = (spans_m + gaps_m).cumsum().round(2)
    depths_m = np.column_stack([bottoms_m - spans_m, bottoms_m]).round(2)
    rows = [Row(row.crop, row.length_m, *ends) for row, ends in zip(stacked(lengths_m), depths_m, strict=True)]
    laid = with_depths(with_depths_pinned(rows), depths_m[0, 0], depths_m[-1, 1])
    assert np.allclose([(row.top_m, row.bottom_m) for row in laid], depths_m, atol=0.0021)


@pytest.mark.slow
def test_the_log_of_lost_core_has_no_gap_and_gives_the_recovery_and_labels_follow(tmp_path):
    dark, light = noise(200, 60) // 3, 255 - noise(200, 60, 1) // 3
    rows = {"image": dark, "bottom_m": 0.4, "row_length_m": 0.2}, {"image": light, "top_m": 0.4, "bottom_m": 0.6}
    (tmp_path / "l.csv").write_text("hole,depth_m,x_mm,label\nA,0.11,15,dark\nA,0.31,15,dark\nA,0.455,15,light\n")
    corejax.run(sections_table(tmp_path, *rows), tmp_path / "l.csv", run := tmp_path / "run", **TINY)
    assert (
        pd.read_csv(run / "log.csv").notna().all(axis=None) and (pd.read_csv(run / "coverage.csv").coverage == 1).all()
    )
    assert pd.read_csv(run / "recovery.csv").to_numpy().tolist() == [["A", 0, 0.4, 0.5], ["A", 0.4, 0.6, 1]]
    assert lasio.read(run / "A.las").df().RECOVERY.dropna().tolist() == [0.5] * 40 + [1] * 20
    assert "<b>67 %</b>recovery" in (run / "report.html").read_text()
    corejax.ingest(sections_table(tmp_path, rows[0] | {"depth_markers": "100=0.1"}, rows[1]), run)
    assert LabelRecord(Run(run)).require_classes(2).patch_ids.tolist() == [31, 91, 151]
