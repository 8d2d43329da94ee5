import contextlib

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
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
    text = "Top [cm],Top Depth [m],bottom_m,label\n0,1.5,2.25,sand\n0,2.25,3,mud\n"
    with pytest.raises(CorejaxError, match=r"'Top \[cm\]', 'Top Depth \[m\]' could each be .*columns="):
        labels_in(tmp_path, text)
    assert labels_in(tmp_path, text, {"top": "top depth [m]"}) == EXPECTED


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
        (CLEAN.replace("sand", "grès").encode("cp1252"), "save it as 'CSV UTF-8'"),
        (CLEAN.replace("sand", '"sand'), "row 2: a quote is not closed"),
        ("Well ref,top,base,label\nA,1,2,a\nB,1,2,b\n", 'several holes; add `columns={"hole": "Well ref"}`'),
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
    columns = {"top": "Top Depth [m]", "bottom": "Bottom Depth [m]", "label": "Principal lithology"}
    for name, hole in [("330_sediment_U1373A.csv", "U1373A"), ("320 Core Description_U1331C.csv", "U1331C")]:
        assert set(read_labels(read_table(shared / "tables" / name, columns), core_of(hole)).hole) == {hole}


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
