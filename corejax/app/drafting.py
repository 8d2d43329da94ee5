"""`corejax sections`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from corejax.app.flags import with_flags
from corejax.app.pages.contact_sheet import contact_sheet
from corejax.core.drafting import draft_scans, place_images, read_summary
from corejax.core.sections import depth_unit_of, survey_sections
from corejax.core.trays.drafting import Scale, draft_trays, survey_rigs
from corejax.core.trays.table import image_sizes, read_trays, tray_table
from corejax.core.trays.tray import Tray
from corejax.errors import CorejaxError, refuse
from corejax.io.files import PathLike, write_text
from corejax.io.headers import ColumnChoices
from corejax.io.tables import read_table, table_text
from corejax.io.units import check_depth_unit
from corejax.progress import say
from corejax.settings import IngestSettings

_OPTIONS = ("summary", "numbered_cc")
_SHEET_TITLE = b"<title>Contact sheet</title>"


@dataclass(frozen=True)
class Drafting:
    """The options of `corejax sections` that say how to read a folder."""

    summary: PathLike | None
    geometry: str | None
    numbered_cc: bool
    unit: str | None
    scale: Scale
    append: bool
    columns: ColumnChoices


def _cell(image: Path, table: Path) -> str:
    return Path(os.path.relpath(image.parent.resolve() / image.name, table.resolve().parent)).as_posix()


def _write_new(out: Path, table: pd.DataFrame) -> None:
    text = table_text(table)
    if out.exists() and out.read_bytes() != text.encode():
        append = "add new photographs to it with `append`, " * ("draft" in table)
        raise CorejaxError(f"{out} exists, and may hold your edits; {append}delete it, or give `out` another name")
    write_text(out, text)


def _is_untouched_draft(out: Path, trays: list[Tray]) -> bool:
    """Whether a table is a draft of these same photographs, in which nothing has been changed."""
    try:
        kept = read_trays(table := read_table(out), image_sizes(table))
    except CorejaxError:
        return False
    is_same = {(tray.hole, tray.image) for tray in kept} == {(tray.hole, tray.image) for tray in trays}
    return is_same and all(tray.is_draft and not tray.rows[0].cells for tray in kept)


def _write_trays(out: Path, trays: list[Tray], unit: str, append: bool) -> list[str]:
    """Returns a line for each new photograph that is doubted."""
    trays = [replace(tray, image=_cell(Path(tray.image), out)) for tray in trays]
    if append and out.exists():
        kept = read_trays(table := read_table(out), image_sizes(table))
        listed = {_cell(table.image_path(tray.image), out) for tray in kept}
        trays = [tray for tray in trays if tray.image not in listed]
        write_text(out, table_text(tray_table([*kept, *trays], depth_unit_of(table))))
    elif out.exists() and _is_untouched_draft(out, trays):
        write_text(out, table_text(tray_table(trays, unit)))
    else:
        _write_new(out, tray_table(trays, unit))
    doubts = [f"check {Path(tray.image).name}: {tray.doubt}" for tray in trays if tray.doubt]
    rows = f"{sum(len(tray.rows) for tray in trays)} rows of core in {len(trays)} photographs"
    say("\n".join([*doubts, f"sections: wrote {rows} to {out}; correct them with `corejax trays {out}`"]))
    return doubts


def _draft(folder: Path, out: Path, options: Drafting) -> list[str]:
    """Write the draft, and return a line for each image that is not in it, or is doubted."""
    summary = read_summary(read_table(options.summary, options.columns)) if options.summary else None
    placed, unplaced = place_images(folder, summary, options.numbered_cc)
    rigs = survey_rigs(placed) if len(placed) and options.geometry != "cylinder" else []
    trays, unit = draft_trays(rigs, options.unit, options.scale) if rigs else ([], "m")
    if rigs:
        unplaced |= dict.fromkeys(set(placed.image) - {Path(tray.image) for tray in trays}, "no row of core was found")
    notes = [
        f"{path.relative_to(folder)} is not placed: {with_flags(reason, _OPTIONS)}"
        for path, reason in sorted(unplaced.items())
    ]
    if placed.image.isin(unplaced).all():
        refuse(notes)
    for note in notes:
        say(note)
    if trays:
        return notes + _write_trays(out, trays, unit, options.append)
    if options.append or options.scale != Scale():
        raise CorejaxError("these images are not of trays; leave out `append`, `row_length_m` and `core_width_mm`")
    table = draft_scans(placed, options.geometry or "flat", options.unit)
    _write_new(out, table.assign(image=[_cell(path, out) for path in table.image]))
    say(f"sections: wrote {len(table)} rows to {out}; `up` is a guess from the images' shape")
    return notes


def draft_and_draw(source: Path, out: Path, options: Drafting, settings: IngestSettings) -> None:
    """Draft the table, unless `source` is one, and draw its contact sheet."""
    if options.geometry not in (None, "flat", "cylinder"):
        raise CorejaxError(f"`geometry` is {options.geometry!r}: choose from flat, cylinder")
    check_depth_unit(options.unit)
    sheet, notes, columns = out.with_suffix(".html"), [], options.columns
    if sheet.exists() and _SHEET_TITLE not in sheet.read_bytes():
        raise CorejaxError(f"{sheet} exists and is not a contact sheet; give `out` another name")
    if not source.is_file():
        notes = _draft(source, out.with_suffix(".csv"), options)
        source, columns = out.with_suffix(".csv"), None
    table = read_table(source, columns)
    drawable, faults = survey_sections(table)
    if drawable:
        write_text(sheet, contact_sheet(drawable, settings, faults + notes, options.unit or depth_unit_of(table)))
        say(f"sections: check them in {sheet}")
    refuse(faults)
