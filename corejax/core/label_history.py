"""A run's labels as a list of changes, from which any state can be rebuilt.

A change is JSON. Its "kind" is one of:

table: all the "rows" of a LABELS table. It "supersedes" an earlier version, "replaces" all labels, or is added.
points: "rows" labelled by hand; an empty label erases. It may name the class that it "deletes", or its "cluster".
class: a new "name", or one in place of an "old" one. If another class has that name, the two are merged.
sections: the "geometry" of the sections until this moment, when they were ingested again.
undo: cancels the change "of" this number. Changes count from 1.
restore: goes back to the state just after the change "of" this number.

A label made by hand wins over any table. An erasure wins over the table rows that were there before it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from corejax.core.scan_places import Geometry, follow_scans
from corejax.data.labels import class_key

Change = dict[str, Any]

POINT_COLUMNS = ["hole", "depth_m", "x_mm", "label", "section"]
# Each row of a layer carries two change numbers: when it first had its label, and when its coordinates were right.
ROW_NUMBERS = ["since", "placed"]


@dataclass(frozen=True)
class Layer:
    """One table, or all the labels made by hand."""

    number: int  # of its change; 0 for those made by hand
    given: pd.DataFrame  # the rows as they were given
    rows: pd.DataFrame  # likewise, at their present places and under their classes' present names


@dataclass(frozen=True)
class LabelState:
    """The labels after some changes."""

    tables: list[Layer]  # a later one wins
    by_hand: Layer
    colour_ids: dict[str, int]  # of every class, even with no label yet, in the order in which they first appeared
    source_names: dict[str, str]  # what each class of the source is called now, or "" if it was deleted
    renamed: dict[str, str]  # each class's name, by the key of an earlier one

    @property
    def classes(self) -> list[str]:
        return list(self.colour_ids)

    @property
    def layers(self) -> list[Layer]:
        """Those that have rows, the winning one last."""
        return [layer for layer in (*self.tables, self.by_hand) if len(layer.rows)]

    def text(self) -> str:
        """Changes whenever the labels do."""
        has_erasures = (self.by_hand.rows.label == "").any()
        return "".join(
            layer.rows.drop(columns=["placed"] if has_erasures else ROW_NUMBERS).to_csv(index=False)
            for layer in self.layers
        )


def active_numbers(changes: Sequence[Change]) -> list[int]:
    """The numbers of the changes that are in force, oldest first."""
    active, undone, number = [], set(), len(changes)
    while number > 0:
        change = changes[number - 1]
        if number in undone:
            pass
        elif change["kind"] == "undo":
            undone.add(change["of"])
        elif change["kind"] == "restore":
            number = change["of"] + 1
        else:
            active.append(number)
        number -= 1
    return active[::-1]


def _in_place(rows: pd.DataFrame, changes: Sequence[Change], sections: list[Geometry]) -> pd.DataFrame:
    """Rows with each point moved along with its scan. An interval is a statement about depth, and stays."""
    ingests = [number for number, change in enumerate(changes, 1) if change["kind"] == "sections"]
    if "depth_m" not in rows or not (len(rows) and ingests):
        return rows
    moved = [
        follow_scans(points, changes[ingests[i] - 1]["geometry"], sections) if i < len(ingests) else points
        for i, points in rows.groupby(np.searchsorted(ingests, rows.placed))
    ]
    rows = pd.concat(moved).sort_index()
    return rows.fillna({"section": ""}) if "section" in rows else rows


class _Classes:
    """The classes, as they are made, renamed, merged and deleted. Each keeps its colour."""

    def __init__(self, source: Mapping[str, int]) -> None:
        self.colour_ids, self.source_names = dict(source), {name: name for name in source}
        self.renamed: dict[str, str] = {}
        self._spellings = {class_key(name): name for name in source}

    def find(self, name: str | None) -> str | None:
        return self._spellings.get(class_key(name or ""))

    def spelled(self, name: str) -> str:
        """The name as its class spells it. A new one makes a class."""
        if name and not self.find(name):
            self._spellings[class_key(name)] = name
            self.colour_ids[name] = min(set(range(len(self.colour_ids) + 1)) - set(self.colour_ids.values()))
        return self.find(name) or ""

    def rename(self, old: str, new: str) -> None:
        """A `new` name that another class has merges the two, and "" deletes the class."""
        if new in self.colour_ids or not new:
            self.colour_ids = {name: i for name, i in self.colour_ids.items() if name != old or name == new}
        else:
            self.colour_ids = {new if name == old else name: i for name, i in self.colour_ids.items()}
        self._spellings = {class_key(name): name for name in self.colour_ids}
        self.source_names = {first: new if name == old else name for first, name in self.source_names.items()}
        if new:
            self.renamed = {key: new if name == old else name for key, name in self.renamed.items()}
            self.renamed[class_key(old)] = new


def replay(changes: Sequence[Change], sections: list[Geometry], source: Mapping[str, int] | None = None) -> LabelState:
    """The state after all the changes, on the present sections. It starts with the `source` run's classes."""
    tables: dict[int, tuple[int, pd.DataFrame, pd.Series]] = {}  # by the first version's number
    by_hand: dict[str, list[Any]] = {name: [] for name in [*POINT_COLUMNS, *ROW_NUMBERS]}
    classes = _Classes(source or {})
    for number in active_numbers(changes):
        change = changes[number - 1]
        if change["kind"] == "table":
            if change["replaces"]:
                tables, classes, by_hand = {}, _Classes(source or {}), {name: [] for name in by_hand}
            given = pd.DataFrame(change["rows"])
            earlier = classes.renamed if change["supersedes"] else {}  # a table that is edited still has the old names
            names = {name: classes.spelled(earlier.get(class_key(name), name)) for name in given.label.unique()}
            tables[change["supersedes"] or number] = number, given, given.label.map(names)
        elif change["kind"] == "points":
            count = len(change["rows"]["label"])
            added = change["rows"] | {"label": list(map(functools.cache(classes.spelled), change["rows"]["label"]))}
            for name, values in by_hand.items():
                values += added.get(name, [number] * count)
            if deleted := classes.find(change.get("deletes")):
                classes.rename(deleted, "")
        elif change["kind"] == "class":
            old, other = classes.find(change["old"]), classes.find(change["name"])
            new = other if other and other != old else change["name"]
            if old:
                classes.rename(old, new)
                tables = {key: (n, given, names.replace(old, new)) for key, (n, given, names) in tables.items()}
                by_hand["label"] = [new if name == old else name for name in by_hand["label"]]
            classes.spelled(new)
    layers = [
        Layer(n, given, _in_place(given.assign(label=names), changes, sections)) for n, given, names in tables.values()
    ]
    points = pd.DataFrame(by_hand).astype({"hole": str, "depth_m": float, "x_mm": float, "label": str, "since": int})
    by_hand_layer = Layer(0, points, _in_place(points, changes, sections))
    return LabelState(layers, by_hand_layer, classes.colour_ids, classes.source_names, classes.renamed)
