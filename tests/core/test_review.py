import numpy as np
import pandas as pd
import pytest

import corejax
from corejax.core import places_to_review, shares_in_intervals
from tests.samples import ingested, noise, sections_table


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    """1 m of core, four patches wide."""
    return ingested(tmp_path_factory.mktemp("core"), {"image": noise(1000, 40), "bottom_m": 1}).layout


def test_a_disagreement_takes_most_of_a_rows_labels(layout):
    depth_m, column = layout.table.depth_m.to_numpy(), layout.cells[:, 1]
    labels = np.where(depth_m < 0.5, 0, -1)
    labels[320] = 1  # a point at 0.805 m
    held_out = np.where((depth_m > 0.2) & (depth_m < 0.3), 2, np.where(column == 3, 1, 0))
    confidence = np.where(depth_m > 0.9, 0.3, 0.9)
    places = places_to_review(layout, ["a", "b", "c"], labels, held_out, np.full(len(labels), 1), confidence)
    assert places.to_numpy().tolist() == [
        ["A", 0.2, 0.3, "disagrees", "a", "c", 40],
        ["A", 0.8, 0.81, "disagrees", "b", "a", 1],
        ["A", 0.9, 1.0, "doubtful", "", "b", 40],
    ]
    assert places_to_review(layout, ["a", "b"], labels, labels, 0 * labels, np.ones(len(labels))).empty


def test_shares_of_intervals_that_overlap_cut_patches_or_miss_the_core(layout):
    rows = pd.DataFrame({"hole": list("AAAB"), "top_m": [0.495, 0, 0.9, 0], "bottom_m": [0.515, 1, 1.3, 1]})
    shares, coverage = shares_in_intervals(layout, (layout.table.depth_m > 0.5).to_numpy(int), ["a", "b"], rows)
    np.testing.assert_allclose(shares.a, [0.25, 0.5, 0, np.nan])
    np.testing.assert_allclose(coverage, [1, 1, 0.25, 0])


def test_the_contact_sheet_names_each_row_and_marks_the_odd_ones(tmp_path):
    tops = [0, 0.2, 0.4, 0.6, 0.75, 90]
    rows = [{"top_m": top, "bottom_m": top + (0.1 if top == 0.2 else 0.2), "up": "top"} for top in tops]
    figures = corejax.sections(sections_table(tmp_path, *rows)).read_text().split("<figure")[1:]
    assert all(f"row {i + 2}: {i}.png<br>up: top" in figure for i, figure in enumerate(figures))
    doubts = [figure.partition("<strong>")[2].partition("<")[0] for figure in figures]
    overlap = "it overlaps another section"
    assert doubts == ["", "the others are about 60 mm across", "", overlap, overlap, "it lies far from the others"]
