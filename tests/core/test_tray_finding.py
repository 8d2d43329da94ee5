"""`corejax sections` on tray photos. Finding rows needs DINOv2's weights."""

import shutil

import numpy as np
import pandas as pd
import pytest

import corejax
from corejax import CorejaxError
from corejax.core import generate_trays
from corejax.core.crops import CropBox
from corejax.core.row_marks import is_in_boxes, parse_boxes
from corejax.core.sections import CROP
from corejax.core.trays.bands import Band
from corejax.core.trays.drafting import _laid
from corejax.core.trays.edges import Stretch
from corejax.core.trays.finding import Found
from corejax.core.trays.not_rock import not_rock_boxes, tray_colours
from corejax.core.trays.views import View
from corejax.models.network import Network
from corejax.models.torch_weights import published_file
from tests.samples import TINY, overlaps


@pytest.fixture(scope="module")
def weights():
    try:
        published_file(Network("dinov2", 224))
    except CorejaxError:
        pytest.skip("needs DINOv2's weights")


def drafted(folder, **options):
    corejax.sections(folder, out=folder.parent / "s.csv", **options)
    return pd.read_csv(folder.parent / "s.csv", keep_default_na=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_generated_rows_depths_and_tags_are_found(weights, tmp_path, seed):
    truth = pd.read_csv(generate_trays(tmp_path / "in", 4, 3 + seed % 3, seed % 2 == 1, seed), keep_default_na=False)
    found = drafted(tmp_path / "in")
    assert len(found) == len(truth) and list(found.up) == list(truth.up) and overlaps(found, truth).min() > 0.8
    for column, tolerance in {"top_m": 0.03, "bottom_m": 0.03, "row_length_m": 0.03, "crop_tilt_deg": 0.4}.items():
        assert np.abs(found[column] - truth[column]).max() < tolerance
    for ours, true in zip(found.not_rock_px, truth.not_rock_px, strict=True):
        assert all(is_in_boxes(*np.reshape(tag, (2, 2)).mean(0), parse_boxes(ours)) for tag in parse_boxes(true))
    doubts = found.groupby("image", sort=False).doubt.first()
    assert doubts.iloc[0] == "" and "recovery of 50 %" in doubts.iloc[1] and "where most have" in doubts.iloc[3]


def test_names_in_feet_get_a_question_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setattr("corejax.core.trays.finding.Describer", None)
    generate_trays(tmp_path / "made", 1, 3)
    (tmp_path / "in").mkdir()
    shutil.copy(next((tmp_path / "made").glob("*.jpg")), tmp_path / "in" / "3671-3680-wl.jpg")
    with pytest.raises(CorejaxError, match="give no unit.*`depth_unit` ft"):
        drafted(tmp_path / "in")


@pytest.mark.slow
@pytest.mark.thorough
def test_a_table_of_boxes_a_given_length_and_more_photographs(weights, tmp_path):
    generate_trays(tmp_path / "in", 3, 3)
    for i, path in enumerate(sorted((tmp_path / "in").glob("*.jpg"))):
        path.rename(path.with_name(f"IMG_{i}.jpg"))
    (boxes := tmp_path / "boxes.csv").write_text("Hole,Photo,From (m),To (m)\nA,IMG_0,0,9\nA,img_1.JPG,9,16\n")
    with pytest.raises(CorejaxError, match="as if much core were lost"):
        drafted(tmp_path / "in", summary=boxes)
    drafted(tmp_path / "in", summary=boxes, row_length_m=1.5)
    first = drafted(tmp_path / "in", summary=boxes, row_length_m=1)
    assert list(first.top_m[:4]) == [0, 3, 6, 9] and (first.row_length_m == 1).all()
    first.assign(crop_left=first.crop_left + 5, note="mine").to_csv(tmp_path / "s.csv", index=False)
    boxes.write_text(boxes.read_text() + "A,IMG_2,16,17.6\n")
    with pytest.raises(CorejaxError, match="may hold your edits.*append"):
        drafted(tmp_path / "in", summary=boxes, row_length_m=1)
    grown = drafted(tmp_path / "in", summary=boxes, row_length_m=1, append=True)
    assert list(grown.note) == ["mine"] * 6 + [""] * 2 and list(grown.crop_left[:6]) == list(first.crop_left + 5)


def test_a_name_that_counts_empty_slots_loses_no_core():
    slots = [CropBox((70 * i, 0, 70 * i + 60, 900)) for i in range(2)]
    found = Found(slots, [slots[0].part(0.5, 1), slots[1].part(0, 1 / 3)], [], "")
    for bottom_m, expected in {118: [(101.5, 103), (103, 104)], 105: [(100, 103), (103, 105)]}.items():
        rows = _laid(found, 900, 3, (100, bottom_m), 6)
        assert np.allclose([(row.top_m, row.bottom_m) for row in rows], expected)


def test_gaps_and_plug_holes_that_show_the_tray_are_boxed_and_a_pale_bed_is_not():
    pixels = np.full((900, 160, 3), 235, np.uint8)
    pixels[:, 30:130] = np.random.default_rng(0).integers(60, 90, (900, 100, 1))
    pixels[200:230, 30:130] = pixels[500:520, 70:90] = 235
    pixels[700:800, 30:130] += 100
    view, rock = View(pixels, CropBox((0, 0, 160, 900))), np.ones((900, 160))
    rows = [Stretch(Band(30, 130, 1), 0, 900, 0)]
    boxes = list(not_rock_boxes(view, rows, rock, tray_colours([(view, rows, rock)])))
    assert len(boxes) == 2 and np.abs(np.subtract(boxes, [(30, 200, 130, 230), (70, 500, 90, 520)])).max() <= 2


@pytest.mark.slow
def test_real_trays_go_from_their_folder_to_a_report(weights, shared, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("51_BOX(0[234])", "53_BOX (3)", "53_BOX (11)", "53_BOX (40)"):
        for photo in (shared / "photos" / "hard-rock").glob(f"K-DD-{name}*"):
            shutil.copy(photo, tmp_path / "in")
    corejax.sections(tmp_path / "in", out=tmp_path / "s.csv")
    found = pd.read_csv(tmp_path / "s.csv")
    assert len(found) == 18 and set(found.hole) == {"K-DD-51", "K-DD-53"} and found[CROP].notna().all(axis=None)
    assert "clusters" in corejax.run(tmp_path / "s.csv", out=tmp_path / "run", **TINY).read_text()
    assert corejax.load_store(tmp_path / "run").layout.sections.width_mm.between(55, 80).all()
    lossy = pd.read_csv(tmp_path / "run" / "recovery.csv").query("hole == 'K-DD-53' and top_m == 7.7")
    assert lossy.recovery.item() == pytest.approx(3 / 6.1, abs=0.01)
