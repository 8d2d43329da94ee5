"""`corejax sections`."""

import os
from pathlib import Path
from typing import Any

from corejax.data.drafting import draft_sections, read_summary
from corejax.data.files import PathLike, write_text
from corejax.data.sections import survey_sections
from corejax.data.tables import ColumnChoices, read_table, table_text
from corejax.errors import CorejaxError, refuse
from corejax.progress import say
from corejax.reporting.contact_sheet import contact_sheet
from corejax.settings import IngestSettings

_SHEET_TITLE = b"<title>Contact sheet</title>"


def _draft(
    folder: Path, summary: PathLike | None, out: Path, geometry: str | None, numbered_cc: bool, columns: ColumnChoices
) -> list[str]:
    """Write the draft, and return a line for each image that is not in it."""
    table, unplaced = draft_sections(
        folder, read_summary(read_table(summary, columns)) if summary else None, numbered_cc
    )
    notes = [f"{path.relative_to(folder)} is not placed: {reason}" for path, reason in unplaced.items()]
    if table.empty:
        refuse(notes)
    table["image"] = [
        Path(os.path.relpath(path.parent.resolve() / path.name, out.resolve().parent)).as_posix()
        for path in table.image
    ]
    text = table_text(table.assign(geometry=geometry or "flat"))
    if out.exists() and out.read_bytes() != text.encode():
        raise CorejaxError(f"{out} exists, and may hold your edits; delete it, or give --out another name")
    write_text(out, text)
    say("\n".join([*notes, f"sections: wrote {len(table)} rows to {out}; `up` is a guess from the images' shape"]))
    return notes


def sections(
    source: PathLike,
    summary: PathLike | None = None,
    out: PathLike = "sections.csv",
    *,
    geometry: str | None = None,
    numbered_cc: bool = False,
    columns: ColumnChoices = None,
    **options: Any,
) -> Path:
    """Draft a SECTIONS table from a folder of scans, and draw its contact sheet. Returns the sheet's path.

    Args:
        source: the folder. Given a SECTIONS table instead, only the sheet is drawn.
        summary: an IODP or ICDP section summary. Without one, depths are read from the file names.
        out: names the table (`.csv`) and the sheet (`.html`).
        geometry: "flat" (the default) or "cylinder", for every drafted row.
        numbered_cc: an image numbered one past its core's last section is the core catcher.
        columns: which heading is meant, as in {"top": "Top depth CSF-B (m)"}.
        options: fields of `corejax.settings.IngestSettings`, for the grid.
    """
    settings, source, out = IngestSettings.build(**options), Path(source), Path(out)
    sheet, notes = out.with_suffix(".html"), []
    if sheet.exists() and _SHEET_TITLE not in sheet.read_bytes():
        raise CorejaxError(f"{sheet} exists and is not a contact sheet; give --out another name")
    if not source.is_file():
        notes = _draft(source, summary, out.with_suffix(".csv"), geometry, numbered_cc, columns)
        source, columns = out.with_suffix(".csv"), None
    drawable, faults = survey_sections(read_table(source, columns))
    if drawable:
        write_text(sheet, contact_sheet(drawable, settings, faults + notes))
        say(f"sections: check them in {sheet}")
    refuse(faults)
    return sheet
