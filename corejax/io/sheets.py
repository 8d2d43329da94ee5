"""A CSV file or a workbook as rows of text, from its header down."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from corejax.errors import CorejaxError
from corejax.io.headers import unit_named

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]*$))")  # text that a spreadsheet would run
WORKBOOKS = (".xlsx", ".xlsm")
_HEADER_WITHIN = 50  # rows

Rows = Callable[[bool], Iterable[Sequence[object]]]  # reads a sheet from its start, strictly or not


class Sheet(NamedTuple):
    """The headings, and the rows below them by their number in the file."""

    headings: list[str]
    body: dict[int, list[str]]
    delimiter: str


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


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise CorejaxError(f"{path}: {size / 1e6:,.0f} MB is past the limit of {MAX_BYTES // 10**6} MB; split it")


def _readings(path: Path) -> dict[str, Rows]:
    """Each way to read the file: a workbook's sheets by name, or the text by delimiter."""
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() not in WORKBOOKS:
        text = path.read_bytes().decode("utf-8-sig")

        def split_at(delimiter: str) -> Rows:
            form: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
            return lambda strict: csv.reader(io.StringIO(text, newline=""), strict=strict, **form)

        return {delimiter: split_at(delimiter) for delimiter in ",;\t|"}
    import openpyxl

    def rows_of(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs write them wrongly
        return lambda _: ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    return {sheet.title: rows_of(sheet) for sheet in book}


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
        f"{heading} ({unit})" if unit else heading
        for heading, unit in zip(headings, units + [None] * len(headings), strict=False)
    ]


def read_sheet(path: Path, known_headings: Callable[[list[str]], int]) -> Sheet:
    """The header is the first row with the most known headings. A row of units beside it is part of it."""
    try:
        readings, best = _readings(path), {}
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
        if rivals and path.suffix.lower() in WORKBOOKS:
            raise CorejaxError(
                f"{path}: the sheets {name!r} and {rivals[0]!r} could each be meant; join them, or keep one"
            )
        every, header = dict(_numbered(path, readings[name])), best[name][1]
    except (UnicodeDecodeError, csv.Error, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise CorejaxError(f"{path}: not UTF-8 text or an .xlsx workbook; save it as 'CSV UTF-8' ({error})") from None
    body = {number: row for number, row in every.items() if number > header and any(row) and row != every[header]}
    if headings := _with_units(every[header], next(iter(body.values()), [])):
        del body[min(body)]
    headings = headings or _with_units(every[header], every.get(header - 1, [])) or every[header]
    return Sheet(headings, body, "" if path.suffix.lower() in WORKBOOKS else name)
