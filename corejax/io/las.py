"""Logs in LAS files."""

import io
import json
import re
import unicodedata
from pathlib import Path

import lasio
import numpy as np
import pandas as pd

from corejax.errors import CorejaxError
from corejax.io.files import distinct
from corejax.io.headers import METRES_PER, unit_named
from corejax.io.sheets import check_size, decoded

_NULL = -999.25
_UNITS = {"m": "M", "ft": "F"}
_MOST_NULL_ROWS = 20


def read_las(path: Path) -> tuple[str, np.ndarray, pd.DataFrame, list[tuple[str, str]]]:
    """The well's name, the depths in metres, the curves of numbers as columns, and each one's name and unit."""
    if not path.is_file():
        raise CorejaxError(f"{path}: no such file; check the path")
    check_size(path, path.stat().st_size)
    try:
        las = lasio.read(io.StringIO(decoded(path.read_bytes()), newline=None), mnemonic_case="preserve")
        index, *curves = las.curves
        depths = np.asarray(index.data, float)
    except (lasio.exceptions.LASHeaderError, lasio.exceptions.LASDataError, LookupError, ValueError) as error:
        raise CorejaxError(
            f"{path}: damaged, or not LAS ({str(error).splitlines()[-1][:100]}); export it again"
        ) from None
    stated = index.unit or (las.well["STRT"].unit if "STRT" in las.well else "")
    if not (unit := "ft" if stated.upper() == "F" else unit_named(stated)):
        raise CorejaxError(
            f"{path}: its first curve, {index.mnemonic}, is in {stated or 'no unit'}; give depths in M or F"
        )
    values = pd.DataFrame({i: pd.to_numeric(curve.data, errors="coerce") for i, curve in enumerate(curves)})
    well = str(las.well["WELL"].value) if "WELL" in las.well else ""
    titles = [(curve.original_mnemonic, curve.unit) for curve in curves]
    return well, (depths * METRES_PER[unit]).round(6), values.where(np.isfinite(values)), titles


def _header_text(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().replace(":", ";")


def _mnemonic(name: str) -> str:
    return re.sub(r"\W+", "_", _header_text(name)).strip("_").upper()[:32] or "CLASS"


def _null_rows(depth: float, step: float) -> int:
    """How many null rows to add beyond an end, by `step`, so that it is a multiple of the step in floating point too.

    Checkers such as lascheck scale both by a power of ten, and take 0.07 * 100 for no whole number.
    """
    for count in range(_MOST_NULL_ROWS):
        end = round(depth + count * step, 6)
        scale = 10 ** max(len(str(number).partition(".")[2]) for number in (end, step))
        if abs(end * scale) % abs(step * scale) == 0:
            return count
    return 0


def las_text(
    hole: str, shares: pd.DataFrame, edges: np.ndarray, unit: str = "m", recovery: np.ndarray | None = None
) -> str:
    """LAS 2.0, with a curve for each column of `shares`. Its rows are the even bins between `edges`, in m or ft.

    `recovery`, for the same bins, is one more curve.

    A row's depth is its bin's top, since LAS wants depths on multiples of the step. LAS is ASCII and gives dots and
    colons a meaning, so the exact names stand in the ~Other section, as JSON.
    """
    las, classes, step = lasio.LASFile(), list(shares), round(float(edges[1] - edges[0]), 6)
    above, below = _null_rows(float(edges[0]), -step), _null_rows(float(edges[-2]), step)
    depths = (edges[0] + step * np.arange(-above, len(shares) + below)).round(6)
    values = np.pad(shares.to_numpy(float), [(above, below), (0, 0)], constant_values=np.nan)
    own = ["DEPT"] if recovery is None else ["DEPT", "RECOVERY"]
    mnemonics = distinct([*own, *map(_mnemonic, classes)])[len(own) :]
    las.well["WELL"].value = _header_text(hole)
    las.well["NULL"].value = _NULL
    las.append_curve("DEPT", depths, unit=_UNITS[unit], descr="Top of the depth bin")
    for mnemonic, name, curve in zip(mnemonics, classes, values.T, strict=True):
        las.append_curve(mnemonic, curve, unit="frac", descr=f"Share of {_header_text(name)}")
    if recovery is not None:
        padded = np.pad(recovery, (above, below), constant_values=np.nan)
        las.append_curve("RECOVERY", padded, unit="frac", descr="Length of core over the depth drilled")
    las.other = json.dumps({"hole": hole, "classes": dict(zip(mnemonics, classes, strict=True))})
    del las.version["DLM"]  # belongs to LAS 3.0
    text, limits = io.StringIO(newline="\r\n"), {"STRT": depths[0], "STOP": depths[-1], "STEP": step}
    las.write(text, version=2.0, wrap=False, fmt="%.8f", column_fmt={0: "%.6f"}, **limits)
    return text.getvalue()
