"""`corejax sections`."""

import os
from pathlib import Path

from corejax.app.flags import with_flags
from corejax.app.pages.contact_sheet import contact_sheet
from corejax.core.drafting import draft_sections, read_summary
from corejax.core.sections import survey_sections
from corejax.errors import CorejaxError, refuse
from corejax.io.files import PathLike, write_text
from corejax.io.headers import ColumnChoices
from corejax.io.tables import read_table, table_text
from corejax.io.units import check_depth_unit
from corejax.progress import say
from corejax.settings import IngestSettings

_OPTIONS = ("summary", "numbered_cc")
_SHEET_TITLE = b"<title>Contact sheet</title>"


def _draft(
    folder: Path,
    summary: PathLike | None,
    out: Path,
    geometry: str | None,
    numbered_cc: bool,
    columns: ColumnChoices,
    unit: str | None,
) -> list[str]:
    """Write the draft, and return a line for each image that is not in it."""
    table, unplaced = draft_sections(
        folder, read_summary(read_table(summary, columns)) if summary else None, numbered_cc, geometry or "flat", unit
    )
    notes = [
        f"{path.relative_to(folder)} is not placed: {with_flags(reason, _OPTIONS)}" for path, reason in unplaced.items()
    ]
    if table.empty:
        refuse(notes)
    table["image"] = [
        Path(os.path.relpath(path.parent.resolve() / path.name, out.resolve().parent)).as_posix()
        for path in table.image
    ]
    text = table_text(table)
    if out.exists() and out.read_bytes() != text.encode():
        raise CorejaxError(f"{out} exists, and may hold your edits; delete it, or give `out` another name")
    write_text(out, text)
    say("\n".join([*notes, f"sections: wrote {len(table)} rows to {out}; `up` is a guess from the images' shape"]))
    return notes


def draft_and_draw(
    source: Path,
    summary: PathLike | None,
    out: Path,
    geometry: str | None,
    numbered_cc: bool,
    columns: ColumnChoices,
    unit: str | None,
    settings: IngestSettings,
) -> None:
    """Draft the table, unless `source` is one, and draw its contact sheet."""
    if geometry not in (None, "flat", "cylinder"):
        raise CorejaxError(f"`geometry` is {geometry!r}: choose from flat, cylinder")
    check_depth_unit(unit)
    sheet, notes = out.with_suffix(".html"), []
    if sheet.exists() and _SHEET_TITLE not in sheet.read_bytes():
        raise CorejaxError(f"{sheet} exists and is not a contact sheet; give `out` another name")
    if not source.is_file():
        notes = _draft(source, summary, out.with_suffix(".csv"), geometry, numbered_cc, columns, unit)
        source, columns = out.with_suffix(".csv"), None
    table = read_table(source, columns)
    drawable, faults = survey_sections(table)
    unit = unit or ("ft" if table.unit_in_heading("top") == "ft" else "m")
    if drawable:
        write_text(sheet, contact_sheet(drawable, settings, faults + notes, unit))
        say(f"sections: check them in {sheet}")
    refuse(faults)
