import contextlib
import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from corejax import CorejaxError
from corejax.core.labels import read_labels
from corejax.data.layout import CoreLayout
from corejax.io import sheets
from corejax.io.tables import read_table, write_table

CLEAN = "hole,top_m,bottom_m,label\nA,1.5,2.25,sand\nA,2.25,3,mud\n"
EXPECTED = [["A", 1.5, 2.25, "sand"], ["A", 2.25, 3.0, "mud"]]


def core_of(hole):
    return CoreLayout(pd.DataFrame({"hole": [hole], "top_m": 1.4, "bottom_m": 3}), None, 10)


def labels_in(tmp_path, text, columns=None):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_labels(read_table(tmp_path / "t.csv", columns), core_of("A")).to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n\n,,,,\n"),
        "Log of hole A, by depth\n\n" + CLEAN,
        CLEAN + "A,3,4,\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
        CLEAN.replace("hole,top_m,bottom_m,label", "HoleID,From,To,Class"),
        CLEAN.replace("hole,top_m,bottom_m,label", "WELL,Top Depth [m],Bottom depth CSF-A (m),Lithology"),
        CLEAN.replace("label\n", "label\n,m,m,\n"),
        "top,base,lithology,\n1.5,2.25,sand,\n2.25,3,mud,\n",
        "hole,top_cm,bottom_cm,label\nA,150,225,sand\nA,225,300,mud\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert labels_in(tmp_path, text) == EXPECTED


def test_workbook_with_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["A title"], [], ["hole", "top_m", "bottom_m", "label"], *EXPECTED]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_labels(read_table(tmp_path / "t.xlsx"), core_of("A")).to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize(
    "header",
    [
        "top_ft,bottom_ft",
        "Top (ft),Base (ft)",
        "From [feet],To",
        "TopFt,BottomFt",
        "TOPFT,BASEFT",
        "From ('),To (')",
        "ft_top,ft_bottom",
        "Top (ftKB),Base (ftKB)",
        "Top depth in feet,Bottom",
    ],
)
def test_feet_are_never_metres(tmp_path, header):
    assert labels_in(tmp_path, f"{header},label\n100,103,a\n103,104,b\n")[0] == ["A", 30.48, 31.3944, "a"]


def test_two_candidates_are_listed_with_the_option_that_chooses(tmp_path):
    text = "Top CSF-A (m),Top CSF-B (m),bottom_m,label\n0,1.5,2.25,sand\n0,2.25,3,mud\n"
    with pytest.raises(CorejaxError, match=r"'Top CSF-A \(m\)', 'Top CSF-B \(m\)' could each be .*columns="):
        labels_in(tmp_path, text)
    assert labels_in(tmp_path, text, {"top": "top csf-b (m)"}) == EXPECTED


def test_an_offset_within_a_section_is_never_a_depth(tmp_path):
    text = "Top [cm],Bottom [cm],Top Depth [m],Bottom Depth [m],label\n0,75,1.5,2.25,sand\n0,75,2.25,3,mud\n"
    assert labels_in(tmp_path, text) == EXPECTED
    with pytest.raises(CorejaxError, match="counts within a section"):
        labels_in(tmp_path, text, {"top": "Top [cm]"})
    with pytest.raises(CorejaxError, match="counts within a section"):
        labels_in(tmp_path, "Core,Section,Top [cm],Bottom [cm],label\n1,1,150,225,sand\n1,2,225,300,mud\n")


def test_an_iodp_export_gives_its_principal_lithology_and_says_what_it_skipped(tmp_path, capsys):
    text = (
        "Label ID,Top Depth [m],Bottom Depth [m],Lithology prefix,Lithology principal name,Lithology name\n"
        "320-U1331C-1H-1-A,1.5,2.25,silty,sand,silty sand\n320-U1331C-1H-CC-A,,,,ooze,ooze\n"
        "320-U1331C-1H-2-A,2.25,3,,mud,mud\n320-U1332A-1H-1-A,1.5,3,,chert,chert\n"
    )
    (tmp_path / "t.csv").write_text(text)
    rows = read_labels(read_table(tmp_path / "t.csv"), core_of("U1331C")).to_numpy().tolist()
    assert rows == [["U1331C", *row[1:]] for row in EXPECTED] + [["U1332A", 1.5, 3, "chert"]]
    said = capsys.readouterr().err
    assert "'Lithology principal name'" in said and "1 row(s) have no depth" in said


def test_tops_alone_run_to_the_next_top_or_the_end_of_the_core(tmp_path):
    assert labels_in(tmp_path, "Top Depth [m],Lithology\n1.5,sand\n2.25,mud\n") == EXPECTED
    assert labels_in(tmp_path, "top_m,label\n1.5,sand\n2,\n2.25,mud\n")[0] == ["A", 1.5, 2, "sand"]
    with pytest.raises(CorejaxError, match="no bottom column"):
        labels_in(tmp_path, "top_m,Until,label\n1.5,1.6,sand\n2.25,2.3,mud\n")


def test_all_bad_rows_are_named_together(tmp_path):
    with pytest.raises(CorejaxError) as caught:
        labels_in(tmp_path, CLEAN + "A,x,4,a\n,3,4,a\nA,5,4,a\n")
    causes = ["row 4: top_m 'x' is not a number", "row 5: hole is empty", "row 6: the top"]
    assert all(cause in line for cause, line in zip(causes, str(caught.value).splitlines(), strict=True))


def _save_workbook(path, rows):
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        sheet = book.add_sheet("Log")
        for (i, j), cell in np.ndenumerate(np.array(rows, object)):
            sheet.write(i, j, cell)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
    book.save(path)


def _save_text(path, rows, encoding, delimiter, line_end, quoting):
    with path.open("w", encoding=encoding, newline="") as file:
        decimal_mark = "," if delimiter == ";" else "."
        cells = [[str(c).replace(".", decimal_mark) if isinstance(c, float) else c for c in row] for row in rows]
        csv.writer(file, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerows(cells)


_NAMES = ["Sør-1", "grès", "007", "1E5", "NA", "a, b", "a; b", 'the "top"', "µ–€", "Ölschiefer", "7128/6-1"]
_TEXT_FORMS = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from(_NAMES), st.integers(0, 400_000), st.sampled_from(_NAMES)), min_size=1, max_size=5
    ),
    st.sampled_from([".xls", ".xlsx"]) | _TEXT_FORMS,
    st.booleans(),
)
def test_one_table_in_many_saved_forms(tmp_path, intervals, form, has_title):
    rows = [[hole, top_cm / 100, (top_cm + 25) / 100, label] for hole, top_cm, label in intervals]
    saved = [["Kjernelogg, år 2020", "", "", ""]] * has_title + [["hole", "top_m", "bottom_m", "label"], *rows]
    path = tmp_path / f"t{form if isinstance(form, str) else '.csv'}"
    _save_workbook(path, saved) if isinstance(form, str) else _save_text(path, saved, *form)
    assert read_table(path).read(["hole", "top", "bottom", "label"]).to_numpy().tolist() == rows


def test_names_stay_text_and_spellings_of_a_class_merge(tmp_path):
    rows = labels_in(
        tmp_path, "hole,top,bottom,label\n007,0,1,None\n1E5,0,1,1\nNA,0,1,Sandstone\n7128/6-1,0,1,sandstone \n"
    )
    assert [(row[0], row[3]) for row in rows] == [
        ("007", "None"),
        ("1E5", "1"),
        ("NA", "Sandstone"),
        ("7128/6-1", "Sandstone"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.25,3", "x,3"), "row 3: top_m 'x' is not a number"),
        (CLEAN.replace("2.25,3", "nan,3"), "row 3: top_m 'nan' is not a number"),
        (CLEAN.replace("2.25,3", "3,2.25"), "row 3: the top .* is not above the bottom"),
        (CLEAN.replace("A,2.25", ",2.25"), "row 3: hole is empty"),
        (CLEAN.replace("1.5", "1,5"), "row 2: more cells"),
        ('top,bottom,label\n"1,500","1,600",a\n1,2,b\n', "row 2: .*decimal or a thousands comma"),
        (CLEAN.replace("top_m", "top (fathoms)"), "no top column"),
        ('"GROUP","PROJ"\r\n"HEADING","PROJ_ID"\r\n', "is AGS4, which is not read"),
        ("Ref,top,base,label\nx,1.5,2,a\nx,2,3,b\ny,1.5,2.2,c\ny,2.2,3,c\n", '"hole": "Ref"'),
        (CLEAN.replace("sand", '"sand'), "row 2: a quote is not closed"),
        ("Well ref,top,base,label\nA,1,2,a\nB,1,2,b\n", 'several holes.*add `columns={"hole": "Well ref"}`'),
        ("Location,top_m,bottom_m,label\nNorth,1.5,2,a\nNorth,2,3,b\nSouth,1.5,3,c\n", '"hole": "Location"'),
        ("Sample,Top [cm],Bottom [cm],label\n320-U1331C-1H-1-A,0,50,a\n", "counts within a section"),
        ("Section,Top [cm],Bottom [cm],label\n1H-1,0,50,a\n", "counts within a section"),
        ("Top,Lith Code,Database ID\n5,a,x\n7,b,y\n", "no unit is given"),
        ("", "no header row"),
        ("hole,top_m,bottom_m,label\n", "no rows"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(CorejaxError, match="t.csv.*" + message):
        labels_in(tmp_path, text)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 1)
    with pytest.raises(CorejaxError, match="limit"):
        labels_in(tmp_path, CLEAN)


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    names = ["=SUM(A1)", "@x", "-cmd", "-1", "'=a", "<b>x</b>"]
    write_table(tmp_path / "t.csv", pd.DataFrame({"label": names, "=h": 1}))
    assert (tmp_path / "t.csv").read_text().splitlines()[:5] == ["label,'=h", "'=SUM(A1),1", "'@x,1", "'-cmd,1", "-1,1"]
    assert list(read_table(tmp_path / "t.csv").read(["label"]).label) == names


_PIECES = [
    "hole",
    "top",
    "bottom",
    "label",
    "depth",
    "x",
    " (ft)",
    ",",
    ",",
    ";",
    "\n",
    "\n",
    '"',
    "1",
    "2.5",
    "-",
    "e9",
    "\0",
    "é",
    "٣",
]


@given(
    st.sampled_from(["", "top,bottom,label\n"]), st.lists(st.sampled_from(_PIECES) | st.text(max_size=3), max_size=40)
)
def test_any_text_is_read_or_refused_with_our_error(tmp_path, header, pieces):
    with contextlib.suppress(CorejaxError):
        assert len(labels_in(tmp_path, header + "".join(pieces))) >= 2


def test_real_tables_load(shared):
    assert len(read_labels(read_table(shared / "q204" / "204-20-6a_picks.csv"), core_of("204-20-6a"))) == 94
    for name, hole in [("330_sediment_U1373A.csv", "U1373A"), ("320 Core Description_U1331C.csv", "U1331C")]:
        assert set(read_labels(read_table(shared / "tables" / name), core_of(hole)).hole) == {hole}


@pytest.mark.parametrize(
    "text",
    [
        "top,base,label\nft,ft,\n100,103,a\n103,104,b\n",
        "(ft),(ft),\ntop,base,label\n100,103,a\n103,104,b\n",
        "top,base,label,unit\n100,103,a,feet\n40,41,b,m\n",
    ],
)
def test_units_beside_the_header_or_in_a_column(tmp_path, text):
    assert labels_in(tmp_path, text)[0] == ["A", 30.48, 31.3944, "a"]


def test_a_column_of_geological_units_is_no_unit(tmp_path):
    assert labels_in(tmp_path, "top,base,label,unit\n1.5,2.25,sand,IIa\n2.25,3,mud,IIb\n") == EXPECTED


def test_a_mistyped_choice_and_a_second_sheet_are_refused(tmp_path):
    with pytest.raises(CorejaxError, match="no hole column"):
        labels_in(tmp_path, CLEAN, {"hole": "Welbore"})
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("B")):
        sheet.append(["top", "base", "label"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(CorejaxError, match="'B' could each be meant"):
        read_table(tmp_path / "t.xlsx")


def test_accents_typed_two_ways_are_one_class(tmp_path):
    assert labels_in(tmp_path, "top,base,label\n0,1,gr\u00e8s\n1,2,gre\u0300s\n2,3,mud\n")[1][3] == "gr\u00e8s"
