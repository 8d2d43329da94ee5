import json

import lascheck
import lasio
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from corejax.core import groups
from corejax.core.profiles import Profile, class_profiles
from corejax.data.layout import CoreLayout
from corejax.io.files import safe_file_names
from corejax.io.las import las_text
from corejax.io.tables import read_table
from tests.samples import ingested, noise

NAMES = ["=SUM(A1)", "a.b: c", "DEPT", "grès", "砂"]


def core(*spans_mm, patch_mm=10):
    sections = pd.DataFrame(
        [
            {"top_m": top / 1000, "bottom_m": (top + length) / 1000, "rows": length // patch_mm}
            for top, length in spans_mm
        ]
    )
    sections = sections.assign(
        hole="../x: 1", section="s", columns=2, patches=2 * sections.rows, span_mm=20, left_mm=0, roll_mm=0
    )
    return CoreLayout(sections, np.concatenate([np.argwhere(np.ones((rows, 2))) for rows in sections.rows]), patch_mm)


def test_shares_gaps_and_intervals():
    (profile,) = class_profiles(core((1000, 20), (1040, 10)), np.array([0, 0, 0, 1, 1, 1]), ["a", "b"], 10)
    np.testing.assert_array_equal(profile.shares.a, [1, 0.5, np.nan, np.nan, 0])
    assert profile.intervals().iloc[:, 1:].to_numpy().tolist() == [[1.0, 1.02, "a"], [1.04, 1.05, "b"]]


def test_the_sliver_below_a_sections_last_row_is_no_gap():
    (profile,) = class_profiles(core((0, 100), (100, 100), patch_mm=30), np.zeros(12, int), ["a", "b"], 10)
    assert list(profile.shares.a) == [1] * 20


@given(
    st.lists(st.tuples(st.integers(2_999_000, 3_000_000), st.integers(10, 400)), min_size=1, max_size=4),
    st.sampled_from([3, 10, 25, 100]),
)
def test_logs_of_any_sections_hold_together(spans_mm, bin_mm):
    layout = core(*spans_mm)
    (profile,) = class_profiles(layout, np.random.default_rng(0).integers(5, size=len(layout.cells)), NAMES, bin_mm)
    edges_mm = (profile.edges_m * 1000).round()
    lengths_mm = [np.diff(edges_mm.clip(top, top + length)) for top, length in spans_mm]
    cored = 2 * np.sum(lengths_mm, axis=0) >= min(bin_mm, max(map(sum, spans_mm)) - min(spans_mm)[0])
    np.testing.assert_allclose(profile.shares[cored].sum(axis=1), 1)
    assert profile.shares[~cored].isna().all(axis=None) and (np.diff(edges_mm) == bin_mm).all()
    intervals = profile.intervals()
    assert (np.diff(intervals[["top_m", "bottom_m"]].to_numpy().ravel()) >= 0).all()


@given(st.integers(0, 3_000_000), st.integers(10, 400), st.sampled_from([3, 10, 25, 100]), st.sampled_from(["m", "ft"]))
def test_las_conforms_and_reads_back(tmp_path, top_mm, length_mm, bin_mm, unit):
    layout = core((top_mm, length_mm), (top_mm + 500, 100))
    class_ids = np.random.default_rng(0).integers(5, size=len(layout.cells))
    (profile,) = class_profiles(layout, class_ids, NAMES, bin_mm, unit=unit)
    text = las_text(profile.hole, profile.shares, profile.edges, unit)
    assert text.count("\n") == text.count("\r\n") and text.isascii()
    (tmp_path / "a.las").write_bytes(text.encode())
    assert lascheck.read(str(tmp_path / "a.las")).get_non_conformities() == []
    las = lasio.read(text)
    written = np.column_stack([profile.edges_m[:-1] / {"m": 1, "ft": 0.3048}[unit], profile.shares])
    read, written = (rows[~np.isnan(rows[:, 1])] for rows in (las.data, written))
    np.testing.assert_allclose(read, written, atol=1e-6, rtol=0)
    header = [las.well[name].value for name in ("STRT", "STOP", "STEP")]
    assert header == pytest.approx([las.index[0], las.index[-1], las.index[1] - las.index[0]], abs=1e-6)
    assert list(json.loads(las.other)["classes"].values()) == NAMES and las.curves[0].unit == unit[0].upper()


def test_a_class_named_as_a_column_repeats_no_heading():
    (profile,) = class_profiles(core((0, 20)), np.array([0, 0, 1, 1]), ["hole", "top_m"], 10)
    table = groups.Logs([profile], [], [], {}, None).table()
    assert table.columns.is_unique and table.iloc[:, -2:].to_numpy().tolist() == [[1, 0], [0, 1]]


def test_file_names_are_safe_and_distinct():
    assert safe_file_names(["../x", "7128/6-1", "7128_6-1", "a", "A", "CON"]) == [
        "_._x",
        "7128_6-1",
        "7128_6-1_2",
        "a",
        "A_2",
        "CON_",
    ]


def profile_of(**shares):
    frame = pd.DataFrame(shares)
    return Profile("A", np.arange(len(frame) + 1) / 100, frame)


def test_correlations_use_block_means_of_the_shared_depths():
    ours, noise = np.random.default_rng(0).random((2, 1600))
    expert = np.where(np.arange(1600) < 1200, ours + noise, np.nan)
    rows = groups.correlations([profile_of(altered=ours)], [profile_of(altered=expert)])
    for row, bins in zip(rows, [1, 100, 400], strict=True):
        expected = stats.pearsonr(*(x[:1200].reshape(-1, bins).mean(1) for x in (ours, expert)))
        assert (row["r"], row["p"], row["n"]) == pytest.approx((*expected, 1200 // bins))


def test_rescaling_leaves_out_what_is_not_rock_and_keeps_rock_that_is_in_no_group():
    classes = profile_of(sand=[0.1, 0.1, np.nan], mud=[0, 0.2, np.nan], silt=[0.5, 0.7, np.nan], foam=[0.4, 0, np.nan])
    named = {"sand": ["sand"], "mud": ["mud"], "fine": ["mud"], "not rock": ["foam"]}
    rescaled = groups.GroupLog.of(classes, named, None, 0.02).curves()[" rescaled"]
    np.testing.assert_allclose(rescaled, [[0.125] * 3, [0.125] * 3, [np.nan] * 3])


def test_a_mostly_blank_bin_and_a_blank_section_are_gaps_in_the_log(tmp_path):
    pixels = noise(200, 100)
    pixels[50:60, 20:], pixels[100:180] = 0, 0
    blank = np.zeros((200, 100, 3), np.uint8)
    layout = ingested(
        tmp_path, {"image": pixels}, {"image": blank, "top_m": 0.2, "bottom_m": 0.4}, {"image": blank + 1, "hole": "B"}
    ).layout
    fine, coarse = (class_profiles(layout, np.zeros(len(layout.cells), int), ["a", "b"], mm) for mm in (10, 100))
    assert (
        list(np.flatnonzero(fine[0].shares.a == 1)) == [0, 1, 2, 3, 4, 6, 7, 8, 9, 18, 19] and len(fine[0].shares) == 40
    )
    np.testing.assert_allclose(coarse[0].coverage, [0.92, 0.2, 0, 0])
    np.testing.assert_array_equal(coarse[0].shares.a, [1, np.nan, np.nan, np.nan])
    assert coarse[1].hole == "B" and coarse[1].shares.isna().all(axis=None) and coarse[1].intervals().empty


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("top_m,bottom_m,Altered (%)\n0,0.02,25\n0.03,0.04,\n", [0.25, 0.25, np.nan, np.nan]),
        ("top_m,bottom_m,label\n0,0.01,Zone\n0.01,0.02,altered\n0.03,1,gabbro\n", [1, 1, np.nan, 0]),
    ],
)
def test_an_expert_gives_percentages_or_classes(tmp_path, text, expected):
    (tmp_path / "e.csv").write_text(text)
    sections = pd.DataFrame({"hole": ["A"], "top_m": 0, "bottom_m": 1})
    expert = groups.read_expert(read_table(tmp_path / "e.csv"), {"altered": ["zone"]}, sections, None)
    np.testing.assert_array_equal(groups.expert_profile(profile_of(altered=[0] * 4), expert).shares.altered, expected)
