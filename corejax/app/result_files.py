"""Files that a command writes outside its run folder. A user may have corrected an earlier one since."""

import contextlib
from pathlib import Path

import pandas as pd

from corejax.app.folder import Run
from corejax.errors import CorejaxError
from corejax.io.files import file_fingerprint, write_text
from corejax.io.tables import write_table

_WRITTEN = "written"  # in the run folder: an empty file for each such file, named by its contents


def check_replaceable(run: Run, out: Path) -> None:
    """Refuse to write over any file but one from this run that is still as it was written."""
    if out.exists() and not (out.is_file() and (run.path / _WRITTEN / file_fingerprint(out)).exists()):
        raise CorejaxError(f"{out} exists, and is not an earlier result as this run wrote it; give `out` another name")


def write_result(run: Run, out: Path, result: pd.DataFrame | str) -> None:
    """Write a table or a page, and note it in the run if that can be written to."""
    check_replaceable(run, out)
    if isinstance(result, str):
        write_text(out, result)
    else:
        write_table(out, result)
    with contextlib.suppress(OSError):
        write_text(run.path / _WRITTEN / file_fingerprint(out), "")
