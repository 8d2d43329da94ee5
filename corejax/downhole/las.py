"""A log as LAS 2.0."""

import io
import json
import re
import unicodedata

import lasio

from corejax.data.files import distinct
from corejax.downhole.profiles import Profile

_NULL = -999.25


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def las_text(profile: Profile) -> str:
    """A curve for each class's share, at the bins' centres.

    LAS is ASCII and gives dots and colons a meaning, so the exact names stand in the ~Other section, as JSON.
    """
    las, classes = lasio.LASFile(), list(profile.shares)
    mnemonics = distinct(
        ["DEPT", *(re.sub(r"\W+", "_", _ascii(name)).strip("_").upper()[:32] or "CLASS" for name in classes)]
    )
    las.well["WELL"].value, las.well["NULL"].value = _ascii(profile.hole).replace(":", ";"), _NULL
    las.append_curve("DEPT", profile.centres_m, unit="m", descr="Centre of the depth bin")
    for mnemonic, name in zip(mnemonics[1:], classes, strict=True):
        las.append_curve(
            mnemonic, profile.shares[name].to_numpy(), unit="frac", descr=f"Share of {_ascii(name).replace(':', ';')}"
        )
    las.other = json.dumps({"hole": profile.hole, "classes": dict(zip(mnemonics[1:], classes, strict=True))})
    del las.version["DLM"]  # belongs to LAS 3.0
    text, (start, stop) = io.StringIO(), profile.centres_m[[0, -1]]
    las.write(
        text, version=2.0, wrap=False, STRT=start, STOP=stop, STEP=profile.bin_m, fmt="%.8f", column_fmt={0: "%.7f"}
    )
    return text.getvalue()
