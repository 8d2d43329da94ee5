"""A log as LAS 2.0."""

import io
import json
import re
import unicodedata

import lasio
import numpy as np
import pandas as pd

from corejax.io.files import distinct

_NULL = -999.25


def _header_text(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().replace(":", ";")


def _mnemonic(name: str) -> str:
    return re.sub(r"\W+", "_", _header_text(name)).strip("_").upper()[:32] or "CLASS"


def las_text(hole: str, shares: pd.DataFrame, depths_m: np.ndarray, step_m: float) -> str:
    """A curve for each column of `shares`, whose rows are evenly spaced at `depths_m`.

    LAS is ASCII and gives dots and colons a meaning, so the exact names stand in the ~Other section, as JSON.
    """
    las, classes = lasio.LASFile(), list(shares)
    mnemonics = distinct(["DEPT", *map(_mnemonic, classes)])[1:]
    las.well["WELL"].value = _header_text(hole)
    las.well["NULL"].value = _NULL
    las.append_curve("DEPT", depths_m, unit="m", descr="Centre of the depth bin")
    for mnemonic, name in zip(mnemonics, classes, strict=True):
        las.append_curve(mnemonic, shares[name].to_numpy(), unit="frac", descr=f"Share of {_header_text(name)}")
    las.other = json.dumps({"hole": hole, "classes": dict(zip(mnemonics, classes, strict=True))})
    del las.version["DLM"]  # belongs to LAS 3.0
    text, limits = io.StringIO(), {"STRT": depths_m[0], "STOP": depths_m[-1], "STEP": step_m}
    las.write(text, version=2.0, wrap=False, fmt="%.8f", column_fmt={0: "%.7f"}, **limits)
    return text.getvalue()
