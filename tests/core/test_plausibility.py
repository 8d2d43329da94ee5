"""Tables that would give a wrong log with no error."""

import contextlib

import pandas as pd
import pytest

import corejax
from corejax.core.groups import read_expert
from corejax.core.labels import read_labels
from corejax.data.layout import CoreLayout
from corejax.errors import CorejaxError
from corejax.io.tables import read_table
from tests.samples import noise, sections_table

SECTIONS = pd.DataFrame({"hole": ["DDH001", "DDH002"], "top_m": 0.0, "bottom_m": 10.0})


def labels_in(tmp_path, text, sections=SECTIONS):
    (tmp_path / "l.csv").write_text(text)
    return read_labels(read_table(tmp_path / "l.csv"), CoreLayout(sections, None, 10))


@pytest.mark.parametrize("width_mm", [36, 47, 63, 85])
def test_sections_in_feet_with_no_unit_are_refused_and_in_metres_are_not(tmp_path, width_mm):
    def ingest(length, unit=""):
        table = sections_table(tmp_path, {"image": noise(305, width_mm), "bottom_m": length})
        table.write_text(table.read_text().replace("top_m", f"From{unit}").replace("bottom_m", "To"))
        return corejax.ingest(table, tmp_path / f"run{length}{unit}").layout.sections.width_mm[0]

    with pytest.raises(CorejaxError, match="are feet"):
        ingest(1)
    assert ingest(0.305) == pytest.approx(width_mm) == pytest.approx(ingest(1, " (ft)"), rel=1e-3)


@pytest.mark.parametrize(("bottom", "is_refused"), [(32.8, True), (15, True), (5, True), (10, False), (9.5, False)])
def test_labels_and_expert_logs_with_no_unit_are_refused_if_feet_fit_as_well(tmp_path, bottom, is_refused):
    text = f"hole,From,To,label\nDDH001,0,{bottom / 2},a\nDDH001,{bottom / 2},{bottom},b\n"
    for read in (
        lambda: labels_in(tmp_path, text),
        lambda: read_expert(read_table(tmp_path / "l.csv"), {"a": ["a"]}, SECTIONS),
    ):
        with pytest.raises(CorejaxError, match="no unit is given") if is_refused else contextlib.nullcontext():
            read()
    assert labels_in(tmp_path, text.replace("From", "From (m)")).bottom_m.max() == bottom


def test_deep_core_settles_the_unit_by_itself(tmp_path):
    deep = SECTIONS.assign(top_m=900, bottom_m=950)
    assert len(labels_in(tmp_path, "hole,From,To,label\nDDH001,901,902,a\n", deep)) == 1
    with pytest.raises(CorejaxError, match="no unit is given"):
        labels_in(tmp_path, "hole,From,To,label\nDDH001,3001,3002,a\n", deep)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("ddh-1", "DDH001"), ("DHD001", None), ("DDHO01", None), ("DDH003", "DDH003"), ("Kiruna 7", "Kiruna 7")],
)
def test_a_hole_is_matched_refused_as_misspelt_or_taken_for_another(tmp_path, name, outcome):
    text = f"hole,top_m,bottom_m,label\nDDH001,0,1,a\nDDH002,0,1,a\n{name},1,2,b\n"
    if outcome:
        assert labels_in(tmp_path, text).hole.iloc[-1] == outcome
    else:
        with pytest.raises(CorejaxError, match=f"row 4: the hole '{name}', in 1 row.*looks like 'DDH001'"):
            labels_in(tmp_path, text)


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        ("0.092 0.21 <.01 0.092", True),
        ("12% 15%", True),
        ("9.2 21.3 4.4 18.1 7.7 12.5", True),
        ("1 2 3", False),
        ("1.1 2.1 1.1", False),
    ],
)
def test_measurements_are_no_classes(tmp_path, names, is_refused):
    text = "hole,depth_m,x_mm,label\n" + "".join(f"DDH001,{i},5,{name}\n" for i, name in enumerate(names.split()))
    with pytest.raises(CorejaxError, match="are measurements") if is_refused else contextlib.nullcontext():
        labels_in(tmp_path, text)
