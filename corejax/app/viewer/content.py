"""The core, the groups and the expert's log, as JSON for the viewer."""

import base64
import gzip
from typing import Any

import numpy as np
import pandas as pd

from corejax.app.viewer.curves import curve_tracks
from corejax.app.viewer.pictures import TILE_ROWS, CoreViews
from corejax.core.groups import Expert, Groups
from corejax.core.measurements import Curve
from corejax.core.profiles import DOUBTFUL_BELOW
from corejax.io.headers import METRES_PER
from corejax.plots.colours import FIRST_CLUSTER_COLOUR, colour_of

_GROUP_COLOURS = ("#B2533E", "#4F7CAC", "#A9A9A9", "#6B8F4E", "#D9A441", "#7D5BA6", "#3D3D3D", "#58B4AE")


def packed(values: np.ndarray, dtype: str = "i1") -> str:
    """An array as the viewer's `unpack` reads it."""
    return base64.b64encode(gzip.compress(values.astype(dtype).tobytes(), 3, mtime=0)).decode()


def percent(confidence: np.ndarray) -> np.ndarray:
    """Whole percentages, with -1 for NaN."""
    return np.nan_to_num((100 * confidence).round(), nan=-1)


def colours_of(names: list[str], colour_ids: dict[str, int]) -> dict[str, str]:
    """Each class's colour. Clusters, which the labels know nothing of, have colours apart."""
    first = FIRST_CLUSTER_COLOUR if all(name.startswith("cluster ") for name in names) else 0
    free = (
        number for number in range(first, first + len(names) + len(colour_ids)) if number not in colour_ids.values()
    )
    return {name: colour_of(colour_ids[name] if name in colour_ids else next(free)) for name in names}


def _groups(groups: Groups, colours: dict[str, str]) -> dict[str, dict[str, Any]]:
    """A group that is only a class under its own name has that class's colour."""
    found = {}
    for number, (name, classes) in enumerate(groups.items()):
        is_class = classes == [name]
        colour = colours[name] if is_class else _GROUP_COLOURS[number % len(_GROUP_COLOURS)]
        found[name] = {"name": name, "classes": classes, "colour": colour, "is_class": is_class}
    return found


def _expert(expert: Expert, groups: dict[str, dict[str, Any]]) -> dict[str, Any]:
    rows = expert.intervals.assign(shares=expert.shares.fillna(0).round(4).to_numpy().tolist())
    rows = rows.iloc[np.argsort((rows.top_m - rows.bottom_m).round(6).to_numpy(), kind="stable")]
    holes = {hole: own.drop(columns="hole").to_dict("records") for hole, own in rows.groupby("hole")}
    return {"parts": [groups[name] for name in expert.shares], "holes": holes}


def _recovery_curves(sections: pd.DataFrame) -> list[Curve]:
    curves = []
    for hole, own in sections.sort_values("top_m").groupby("hole"):
        top_m, bottom_m, recovery = own[["top_m", "bottom_m", "recovery"]].to_numpy().T
        curves.append(Curve(hole, "Recovery", "%", top_m, bottom_m, (100 * recovery).round(1), np.zeros(len(own))))
    return curves


def core_content(
    views: CoreViews, unit: str, colours: dict[str, str], groups: Groups, expert: Expert | None, curves: list[Curve]
) -> dict[str, Any]:
    """All that stays the same while labels change. `colours` are those of the classes in `groups`."""
    layout, by_name = views.layout, _groups(groups, colours)
    sections = layout.sections[["hole", "section", "top_m", "bottom_m", "rows", "columns", "patches"]]
    sections = sections.assign(row_m=layout.row_m, first=sections.patches.cumsum() - sections.patches)
    recovery = _recovery_curves(sections.assign(recovery=layout.recovery)) if (layout.recovery != 1).any() else []
    return {
        "sections": sections.reset_index().to_dict("records"),
        "rows": packed(layout.cells[:, 0], "<u4"),
        "columns": packed(layout.cells[:, 1], "<u2"),
        "colours": packed(views.mean_colours(), "u1"),
        "patch_m": layout.patch_mm / 1000,
        "tile_rows": TILE_ROWS,
        "unit": unit,
        "unit_m": METRES_PER[unit],
        "doubtful_below": DOUBTFUL_BELOW,
        "groups": [] if all(group["is_class"] for group in by_name.values()) else list(by_name.values()),
        "expert": expert and _expert(expert, by_name),
        "curves": curve_tracks([*recovery, *curves]),
    }
