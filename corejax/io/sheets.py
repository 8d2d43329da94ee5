"""A CSV file or a workbook as rows of text, from its header down."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from corejax.errors import CorejaxError
from corejax.io.headers import parse_heading, unit_named

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]*$))")  # text that a spreadsheet would run
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_ZIP, _OLD_OFFICE = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_ENCODINGS = ["utf-8", "windows-1252"]  # in this order, unless a byte-order mark says UTF-8 or UTF-16
_HEADER_WITHIN = 50  # rows

Rows = Callable[[bool], Iterable[Sequence[object]]]  # reads a sheet from its start, strictly or not


class Sheet(NamedTuple):
    """The headings, and the rows below them by their number in the file."""

    headings: list[str]
    body: dict[int, list[str]]
    delimiter: str
    hides_percent: bool  # whether a cell that shows 25 % may be given as 0.25


def clean(cell: object) -> str:
    """A cell's text, without stray spaces or the apostrophe that guards a formula."""
    text = "" if cell is None else " ".join(str(cell).replace("\u200b", "").replace("\0", "").split())
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def _shown(cell: Any) -> object:
    """A workbook cell as it shows: a percentage holds a hundredth of that, and a name such as 007 holds 7."""
    value, form = cell.value, cell.number_format or ""
    if "%" in form and isinstance(value, int | float):
        return f"{value * 100:.10g}%"
    return str(value).zfill(len(form)) if isinstance(value, int) and set(form) == {"0"} else value


def check_size(path: Path, size: int) -> None:
    """Refuse a file of more bytes than the limit."""
    if size > MAX_BYTES:
        raise CorejaxError(f"{path}: {size / 1e6:,.0f} MB is past the limit of {MAX_BYTES // 10**6} MB; split it")


def decoded(content: bytes) -> str:
    """A text file's contents."""
    return UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""


def _text_readings(content: bytes) -> dict[str, Rows]:
    text = decoded(content)

    def split_at(delimiter: str) -> Rows:
        form: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        return lambda strict: csv.reader(io.StringIO(text, newline=""), strict=strict, **form)

    return {delimiter: split_at(delimiter) for delimiter in ",;\t|"}


def _xlsx_readings(content: bytes) -> dict[str, Rows]:
    """Unlike calamine, openpyxl gives each cell's format, which says whether 0.25 is 25 %."""
    import openpyxl

    def rows_of(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs write them wrongly
        return lambda _: ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return {sheet.title: rows_of(sheet) for sheet in book}


def _other_workbook_readings(content: bytes) -> dict[str, Rows]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def rows_of(name: str) -> Rows:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        return lambda _: ([f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row] for row in rows)

    return {name: rows_of(name) for name in book.sheet_names}


def _readings(path: Path) -> tuple[str, dict[str, Rows]]:
    """The file's form, by its contents, and each way to read it: a workbook's sheets by name, or text by delimiter."""
    check_size(path, path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
            if "xl/workbook.xml" in archive.namelist():
                return "xlsx", _xlsx_readings(content)
    if content.startswith((_ZIP, _OLD_OFFICE)):
        return "workbook", _other_workbook_readings(content)
    if re.match(rb'\W*"GROUP","\w+"\s+"HEADING"', content):
        raise CorejaxError(
            f"{path} is AGS4, which is not read; save its GEOL group as a table of hole,top_m,bottom_m,label"
        )
    return "text", _text_readings(content)


def _numbered(path: Path, rows: Rows) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        for number, row in enumerate(rows(True), 1):
            if number > MAX_ROWS:
                raise CorejaxError(f"{path}: more than {MAX_ROWS:,} rows, which is the limit; split it")
            yield number, [clean(cell) for cell in row]
    except csv.Error:
        raise CorejaxError(f"{path}, row {number + 1}: a quote is not closed at the end of its cell; mend it") from None


def _with_units(headings: list[str], row: list[str]) -> list[str] | None:
    """The headings with a row of units joined to them, if it is one."""
    units = [unit_named(cell) for cell in row]
    if sum(map(bool, units)) * 2 < max(sum(map(bool, row)), 1) or any(re.search(r"^[\d.,]+$", cell) for cell in row):
        return None
    return [
        f"{heading} ({unit})" if unit and unit != parse_heading(heading)[1] else heading
        for heading, unit in zip(headings, units + [None] * len(headings), strict=False)
    ]


def read_sheet(path: Path, known_headings: Callable[[list[str]], int]) -> Sheet:
    """The header is the first row with the most known headings. A row of units beside it is part of it."""
    try:
        (form, readings), best = _readings(path), {}
        for name, rows in readings.items():
            known = [
                known_headings([clean(cell) for cell in row[:500]])
                for row in itertools.islice(rows(False), _HEADER_WITHIN)
            ]
            best[name] = (max(known), known.index(max(known)) + 1) if known else (0, 0)
        most = max(count for count, _ in best.values())
        if not most:
            raise CorejaxError(f"{path}: no header row found; add one, such as hole,image,top_m,bottom_m")
        name, *rivals = (name for name, (count, _) in best.items() if count == most)
        if rivals and form != "text":
            raise CorejaxError(
                f"{path}: the sheets {name!r} and {rivals[0]!r} could each be meant; join them, or keep one"
            )
        every, header = dict(_numbered(path, readings[name])), best[name][1]
    except (CalamineError, csv.Error, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise CorejaxError(f"{path}: damaged, or neither text nor a workbook ({error}); save it again as CSV") from None
    body = {number: row for number, row in every.items() if number > header and any(row) and row != every[header]}
    if headings := _with_units(every[header], next(iter(body.values()), [])):
        del body[min(body)]
    headings = headings or _with_units(every[header], every.get(header - 1, [])) or every[header]
    return Sheet(headings, body, name if form == "text" else "", form == "workbook")
