"""What a scan's file name says: an IODP or ICDP section, or a range of depth."""

import re
from typing import NamedTuple

from corejax.io.headers import METRES_PER, unit_named

_ICDP = re.compile(r"(?<!\d)\d{4}_(\d{1,3})_([A-Z])_(\d{1,4})[A-Z]?_(\d{1,2}|CC)(?![\d.])", re.I | re.A)
_IODP = re.compile(r"(?<![A-Z\d])([A-Z]?\d{1,4})[-_]?([A-Z])[-_]?(\d{1,3})[A-Z][-_](\d{1,2}|CC)(?![\d.])", re.I | re.A)
_NUMBER = r"(\d{1,5}(?:[.,]\d{1,4})?)"
_UNIT, _TO = "(m|ft|feet)?", "(?:[-_ ]{1,3}|[_ ]?to[_ ]?)"
_DEPTHS = re.compile(rf"(?<![^\W_])(?<![.,])(?={_NUMBER} ?{_UNIT}{_TO}{_NUMBER}[ _]?{_UNIT}(?![^\W_]|[.,]\d))", re.I)
_LONGEST = 30  # between the depths of one image


class SectionName(NamedTuple):
    """A section of a scientific drilling hole, spelled one way."""

    hole: str  # with its site, as in U1556B
    core: str
    section: str

    @classmethod
    def of(cls, hole: str, core: str, section: str) -> "SectionName":
        """Without letter case, leading zeros and the core's type."""
        parts = hole, re.sub(r"(?<=\d)\D+$", "", core), section
        return cls(*(re.sub(r"(?<!\d)0+(?=\d)", "", part.upper()) for part in parts))

    def __str__(self) -> str:
        return "-".join(self)


def parse_section_name(stem: str) -> SectionName | None:
    """As in `390-U1556B-12R-3`, `959A30X-CC` or `CS_5057_2_A_055_3_1`."""
    match = _ICDP.search(stem) or _IODP.search(stem)
    return SectionName.of(match[1] + match[2], match[3], match[4]) if match else None


def parse_depths(stem: str) -> tuple[str, float, float] | None:
    """The hole (or ""), top and bottom in m, from the last pair of numbers that could be a range of depth.

    A pair with decimals or a unit comes before one without, which may be a date or a counter.
    """
    pairs = reversed(list(_DEPTHS.finditer(stem)))
    for match in sorted(pairs, key=lambda pair: not (pair[2] or pair[4]) and (pair[1] + pair[3]).isdecimal()):
        top, bottom = (float(match[i].replace(",", ".")) for i in (1, 3))
        if 0 < bottom - top <= _LONGEST:
            metres = METRES_PER[unit_named(match[4] or match[2] or "m") or "m"]
            before = stem[: match.start()]
            hole = (
                before.split("__")[0] if "__" in before else re.sub(r"(?i)_(?:box|tray)?\d+$", "", before.rstrip("_- "))
            )
            return hole, round(top * metres, 6), round(bottom * metres, 6)
    return None
