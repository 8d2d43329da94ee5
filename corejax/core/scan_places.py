"""Keeping labelled points on their rock when the SECTIONS table changes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from corejax.core.crops import QUARTER_TURNS, CropBox
from corejax.core.sections import Section

Geometry = dict[str, Any]  # the part of a section's record in the store that says where its scan lies

_GEOMETRY = ("fingerprint", "hole", "section", "top_m", "bottom_m", "width_mm", "scan", "crop", "up", "tilt_deg")


def scan_record(section: Section) -> dict[str, Any]:
    """What the store records of where a section lies in its image."""
    tilt = {"tilt_deg": section.tilt_deg} if section.tilt_deg else {}
    return {"scan": section.file.fingerprint, "crop": list(section.crop), "up": section.up} | tilt


def geometry_of(sources: list[dict[str, Any]], listed: Sequence[Section] = ()) -> list[Geometry]:
    """From the store's records. Those of format 1 lack `scan_record`, which is then found again from `listed`."""
    uncropped = [dataclasses.replace(section, crop=(0, 0, *section.file.size)) for section in listed]
    by_pixels = {section.identities[0]: section for section in (*uncropped, *listed)}

    def recovered(source: dict[str, Any]) -> dict[str, Any]:
        depths = {
            "hole": source["hole"],
            "name": source["section"],
            "top_m": source["top_m"],
            "bottom_m": source["bottom_m"],
        }
        if not (section := by_pixels.get(source["places"][0])):
            return {}
        turned = (dataclasses.replace(section, up=up, **depths) for up in QUARTER_TURNS)
        return scan_record(next((s for s in turned if s.fingerprint == source["fingerprint"]), section))

    whole = (source if "scan" in source else source | recovered(source) for source in sources)
    return [{name: source.get(name) for name in _GEOMETRY} for source in whole]


def shares_pixels(a: Geometry, b: Geometry) -> bool:
    """Whether two sections are cut from one image, and the centre of the first lies in the second."""
    if not a["scan"] or a["scan"] != b["scan"]:
        return False
    left, top, right, bottom = a["crop"]
    return b["crop"][0] <= (left + right) / 2 <= b["crop"][2] and b["crop"][1] <= (top + bottom) / 2 <= b["crop"][3]


def _crop_box(section: Geometry) -> CropBox:
    return CropBox(section["crop"], section["up"], section.get("tilt_deg") or 0.0)


def _section_ids(points: pd.DataFrame, sections: list[Geometry]) -> np.ndarray:
    """The section that each point lies on, as `CoreLayout.patches_at` chooses it, or -1."""
    found = np.full(len(points), -1)
    hole, depth_m = points.hole.to_numpy(), points.depth_m.to_numpy()
    named = points.section.to_numpy() if "section" in points else np.full(len(points), "")
    for i, section in enumerate(sections):
        inside = np.flatnonzero((depth_m >= section["top_m"]) & (depth_m < section["bottom_m"]))
        inside = inside[
            (hole[inside] == section["hole"]) & ((found[inside] < 0) | (named[inside] == section["section"]))
        ]
        found[inside] = i
    return found


def _successors(old: Geometry, sections: list[Geometry]) -> list[Geometry]:
    """The sections that may now show an old one's rock, likeliest first: those of its image, or else of its name."""
    same_scan = [new for new in sections if old["scan"] and new["scan"] == old["scan"]]
    same_name = [new for new in sections if (new["hole"], new["section"]) == (old["hole"], old["section"])]
    return sorted(
        same_scan or same_name,
        key=lambda new: (
            new["section"] != old["section"],
            new["hole"] != old["hole"],
            abs(new["top_m"] - old["top_m"]),
        ),
    )


def follow_scans(points: pd.DataFrame, before: list[Geometry], after: list[Geometry]) -> pd.DataFrame:
    """Points (hole, depth_m, x_mm) that were placed under one SECTIONS table, at their places under another.

    A point stays on its pixel, through new depths, crops and `up`. If no section shows that pixel any more, its depth
    is NaN. If the image was replaced, it keeps its place within the section of the same name, or else its depth.
    """
    unchanged, section_ids = {section["fingerprint"] for section in after}, _section_ids(points, before)
    if not (
        changed := [i for i in np.unique(section_ids[section_ids >= 0]) if before[i]["fingerprint"] not in unchanged]
    ):
        return points
    moved = points.assign(section=points.get("section", ""))
    for i in changed:
        old, rows = before[i], points.index[section_ids == i]
        across = points.x_mm[rows].to_numpy() / old["width_mm"]
        down = (points.depth_m[rows].to_numpy() - old["top_m"]) / (old["bottom_m"] - old["top_m"])
        if successors := _successors(old, after):
            moved.loc[rows, "depth_m"] = np.nan
        for new in reversed(successors):
            is_same_scan = old["scan"] and new["scan"] == old["scan"]
            x, y = (
                _crop_box(new).from_pixels(*_crop_box(old).to_pixels(across, down)) if is_same_scan else (across, down)
            )
            inside = (x > -1e-9) & (x < 1 + 1e-9) & (y > -1e-9) & (y < 1)
            moved.loc[rows[inside], ["hole", "section"]] = new["hole"], new["section"]
            moved.loc[rows[inside], "depth_m"] = (new["top_m"] + y[inside] * (new["bottom_m"] - new["top_m"])).round(6)
            moved.loc[rows[inside], "x_mm"] = (x[inside] * new["width_mm"]).round(3)
    return moved
