"""Depths in metres or in feet. corejax works in metres, and converts what it shows."""

import pandas as pd

from corejax.errors import CorejaxError
from corejax.io.headers import METRES_PER

DEPTH_UNITS = ("m", "ft")
_DEPTHS = ("top_m", "bottom_m", "depth_m")


def check_depth_unit(unit: str | None) -> None:
    """Refuse any but a unit of depth, or None."""
    if unit not in (None, *DEPTH_UNITS):
        raise CorejaxError(f"`depth_unit` is {unit!r}: choose from {', '.join(DEPTH_UNITS)}")


def in_unit(table: pd.DataFrame, unit: str) -> pd.DataFrame:
    """A table with its top_m, bottom_m and depth_m in this unit, and headed so."""
    if unit == "m":
        return table
    names = [name for name in _DEPTHS if name in table]
    converted = table.assign(**{name: (table[name] / METRES_PER[unit]).round(5) for name in names})
    return converted.rename(columns={name: f"{name.removesuffix('_m')}_{unit}" for name in names})
