import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import corejax
from corejax import CorejaxError
from corejax.core.drafting import read_summary
from corejax.core.names import parse_depths, parse_section_name
from corejax.io.tables import read_table
from tests.samples import noise, sections_table


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("390-U1556B-12R-3", "U1556B-12-3"),
        ("959A30X-1", "959A-30-1"),
        ("397-u1385i-1h-1-a_shlf11868141_20221101", "U1385I-1-1"),
        ("CS_5057_2_A_055_3_1", "2A-55-3"),
        ("339-U1390A-1H-cc", "U1390A-1-CC"),
        ("GLAD9-MAL05-1B-14H-2", "1B-14-2"),
        ("399-C0009A-1R-1", "C0009A-1-1"),
        ("GT1A_55Z-3", "GT1A-55-3"),
        ("364_77_A_040_1", "77A-40-1"),
        ("IMG_0042", "None"),
    ],
)
def test_section_names(stem, expected):
    assert str(parse_section_name(stem)) == expected


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("DDH001_1_0_6.2", ("DDH001", 0, 6.2, None)),
        ("12_3-1__ROCK__1000.00-1001.00_AC02", ("12_3-1", 1000, 1001, None)),
        ("W1 100-103 feet", ("W1", 100, 103, "ft")),
        ("BH1_10.0-15.0_2024-03-15", ("BH1", 10, 15, None)),
        ("12,5m to 13,5m", ("", 12.5, 13.5, "m")),
        ("AB-7_BOX(01) 0.0-1.0", ("AB-7", 0, 1, None)),
        ("AB-7_BOX (2) 1.0-2.0", ("AB-7", 1, 2, None)),
        ("AB-7 Box 3 2.0-3.0", ("AB-7", 2, 3, None)),
        ("AB-7 tray_12 66.0-69.0JPG", ("AB-7", 66, 69, None)),
        ("BH_02_0.5-1.5", ("BH_02", 0.5, 1.5, None)),
        ("DDH1_Box02_Wet_1.0-2.0", ("DDH1", 1, 2, None)),
        ("Box 3 of 12 DDH1 1.0-2.0", ("DDH1", 1, 2, None)),
        ("AB-7 4,2 - 7", ("AB-7", 4.2, 7, None)),
        ("IMG_0042", None),
    ],
)
def test_depths_in_names(stem, expected):
    assert parse_depths(stem) == expected


@given(st.text("0123456789_-., AHCXmftoıſ٣", max_size=30) | st.text(max_size=30))
def test_any_name_parses_or_is_none(stem):
    name, depths = parse_section_name(stem), parse_depths(stem)
    assert (name is None or all(name)) and (depths is None or depths[1] < depths[2])


def test_images_join_their_summary_by_name_and_the_rest_are_listed(tmp_path, capsys):
    (tmp_path / "scans").mkdir()
    for name in ("390-U1556B-12R-1", "390-u1556b-12r-2", "390-U1556B-13R-1", "logo"):
        Image.fromarray(noise(60, 300)).save(tmp_path / "scans" / f"{name}.png")
    (tmp_path / "scans" / "._390-U1556B-12R-1.png").write_text("litter")
    (tmp_path / "s.csv").write_text(
        "Site,Hole,Core,Sect,Top depth CSF-A (m),Bottom depth CSF-A (m)\n"
        "U1556,B,12,1,10,10.3\nU1556,B,12,CC,10.3,10.6\n"
    )
    sheet = corejax.sections(tmp_path / "scans", tmp_path / "s.csv", tmp_path / "a.csv")
    said = capsys.readouterr().err
    assert all(f"{name}.png is not placed" in said for name in ("12r-2", "13R-1", "logo")) and "--numbered-cc" in said
    assert "10.300 m" in sheet.read_text() and "60 mm wide" in sheet.read_text()
    with pytest.raises(CorejaxError, match="may hold your edits"):
        corejax.sections(tmp_path / "scans", tmp_path / "s.csv", tmp_path / "a.csv", numbered_cc=True)
    corejax.sections(tmp_path / "scans", tmp_path / "s.csv", tmp_path / "b.csv", numbered_cc=True)
    assert list(pd.read_csv(tmp_path / "b.csv").iloc[1]) == [
        "U1556B",
        "U1556B-12-CC",
        "scans/390-u1556b-12r-2.png",
        10.3,
        10.6,
        "left",
        "flat",
    ]
    assert len(corejax.ingest(tmp_path / "b.csv", tmp_path / "run")) == 360


def test_an_absurd_scale_is_drawn_and_refused(tmp_path):
    with pytest.raises(CorejaxError, match="on its side"):
        corejax.sections(
            sections_table(tmp_path, {"image": noise(60, 600), "bottom_m": 1}), out=tmp_path / "sheet.html"
        )
    assert "10000 mm wide" in (tmp_path / "sheet.html").read_text()


def test_real_folders_and_summaries_load(shared, tmp_path):
    columns = {"top": "Top depth CSF-B (m)", "bottom": "Bottom depth CSF-B (m)"}
    corejax.sections(
        shared / "odp959a",
        shared / "odp959a" / "SectionSummary.csv",
        tmp_path / "a.csv",
        columns=columns,
        numbered_cc=True,
    )
    assert corejax.ingest(tmp_path / "a.csv", tmp_path / "run").layout.sections.bottom_m.max() == 283.7
    corejax.sections(shared / "unrolled", out=tmp_path / "b.csv", geometry="cylinder")
    assert list(pd.read_csv(tmp_path / "b.csv").top_m) == [1000, 1001, 1002]
    assert read_summary(read_table(shared / "tables" / "GLAD9_SectionSummary.csv"))["1A", "1", "2"] == {(1.55, 2.823)}
    assert read_summary(read_table(shared / "tables" / "U1390_reduced_SectionSummary.csv"))["U1390A", "1", "CC"] == {
        (3.41, 3.63)
    }


def drafted(folder, *names, width_px=60, **options):
    for seed, name in enumerate(names):
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(1000, width_px, seed)).save(folder / "in" / name)
    corejax.sections(folder / "in", out=folder / "draft.csv", **options)
    return pd.read_csv(folder / "draft.csv")


def test_two_folders_named_scans_are_two_holes(tmp_path):
    assert list(drafted(tmp_path, "DDH1/scans/0.00-1.00.jpg", "DDH2/scans/0.50-1.50.jpg").hole) == ["DDH1", "DDH2"]


def test_a_span_far_past_its_neighbours_is_named_as_a_typo(tmp_path, capsys):
    assert list(drafted(tmp_path, "A 0.0-1.0.jpg", "A 1.0-2.0.jpg", "A 2.0-13.0.jpg").bottom_m) == [1, 2]
    assert "A 2.0-13.0.jpg is not placed: likely a typo" in capsys.readouterr().err


def test_holes_keep_the_summarys_spelling(tmp_path):
    rows = ["C0009,A,1,1,0,1", "M0099,A,1,1,0,1", "M0077,A,40,1,0,1", "GT1,A,55,3,0,1"]
    (tmp_path / "s.csv").write_text("\n".join(["Site,Hole,Core,Section,top_m,bottom_m", *rows]))
    names = "399-C0009A-1R-1.jpg", "399-M99A-1R-1.jpg", "364_77_A_040_1.jpg", "GT1A_55Z-3.jpg"
    assert list(drafted(tmp_path, *names, summary=tmp_path / "s.csv").hole) == ["C0009A", "GT1A", "M0077A", "M0099A"]


def test_names_that_may_be_feet_need_their_unit(tmp_path):
    with pytest.raises(CorejaxError, match="give no unit.*depth_unit"):
        drafted(tmp_path, "3671-3674.jpg")
    assert drafted(tmp_path, depth_unit="ft")[["top_ft", "bottom_ft"]].to_numpy().tolist() == [[3671, 3674]]


def test_a_tables_contact_sheet_takes_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corejax.sections(sections_table(tmp_path, {}).rename(tmp_path / "k53.csv"))
    assert [path.name for path in tmp_path.glob("*.html")] == ["k53.html"]
