"""Checks that a table of depths means what it seems to: its holes, its unit and its labels."""

import difflib
import itertools
import re

import numpy as np
import pandas as pd

from corejax.errors import CorejaxError, refuse
from corejax.io.headers import METRES_PER
from corejax.io.tables import Table

_PLACE_HEADING = r"(?i)loca|site|station|collar|hole|well|bore|drill"
_CLOSE_NAMES = 0.75  # difflib's similarity
_CORE_END_SLACK = 0.1  # of a hole's cored length


def _hole_key(name: str) -> str:
    """Names with the same key are one hole: letter case, punctuation and leading zeros do not count."""
    return "-".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def _are_siblings(a: str, b: str) -> bool:
    """Whether two names differ only as the holes of one site do: in a last letter, or in one of their numbers."""
    ours, theirs = _hole_key(a).split("-"), _hole_key(b).split("-")
    differing = [(x, y) for x, y in zip(ours, theirs, strict=False) if x != y]
    if len(ours) != len(theirs) or len(differing) != 1 or len(ours) == 1:
        return False
    x, y = differing[0]
    return (x + y).isdecimal() or (len(x) == len(y) == 1 and ours[-1] != theirs[-1])


def with_run_holes(named: pd.Series, holes: list[str]) -> pd.Series:
    """The holes as the run spells them."""
    keys = pd.Series(holes, map(_hole_key, holes))
    keys = keys[~keys.index.duplicated(keep=False)]
    return named.map({name: name if name in holes else keys.get(_hole_key(name), name) for name in named.unique()})


def hole_named_in(texts: list[str], sections: pd.DataFrame, origin: object) -> str | None:
    """The run's hole whose name is in the first of these texts that has one, such as a file's name.

    A text that starts with the name of another hole of the same site is refused.
    """
    holes = sorted(sections.hole.unique(), key=len, reverse=True)
    for key in map(_hole_key, texts):
        named = [hole for hole in holes if f"-{_hole_key(hole)}-" in f"-{key}-"]
        if named and all(_hole_key(hole) in _hole_key(named[0]) for hole in named):
            return named[0]
    for text, hole in itertools.product(texts, holes):
        if _are_siblings("-".join(_hole_key(text).split("-")[: _hole_key(hole).count("-") + 1]), hole):
            raise CorejaxError(
                f"{origin} seems to be of another hole, by {text!r}; if it is not, say which with `hole`"
            )
    return None


def check_holes(table: Table, rows: pd.DataFrame, sections: pd.DataFrame) -> None:
    """Refuse a hole that looks like a misspelling: its name is close to a hole's, and its rows fill gaps in that core.

    Any other name is another hole, as a table may cover more holes than the run.
    """
    holes, faults = list(sections.hole.unique()), []
    top, bottom = (rows[name if name in rows else "depth"] for name in ("top", "bottom"))
    for name, middles in ((top + bottom) / 2)[~rows.hole.isin(holes)].groupby(rows.hole, sort=False):
        for hole in difflib.get_close_matches(name, holes, 3, _CLOSE_NAMES):
            core, is_own = sections[sections.hole == hole], rows.hole == hole
            own_rows = np.searchsorted(np.sort(top[is_own]), middles) - np.searchsorted(
                np.sort(bottom[is_own]), middles
            )
            fills_gap = middles.between(core.top_m.min(), core.bottom_m.max()) & (own_rows <= 0)
            if fills_gap.mean() > 0.5 and not (_are_siblings(name, hole) and is_own.any()):
                faults.append(
                    f"{table.at(middles.index[0])}: the hole {name!r}, in {len(middles):,} row(s), is not in the run"
                    f" and looks like {hole!r}; correct it, or delete those rows"
                )
                break
    refuse(faults)


def check_unit(table: Table, rows: pd.DataFrame, sections: pd.DataFrame) -> None:
    """For depths with no stated unit: refuse them if, as feet, as many lie on the core.

    A tie goes to metres if the deepest row then ends near the bottom of its hole's core.
    """
    ends = rows.join(sections.groupby("hole").agg(start=("top_m", "min"), end=("bottom_m", "max")), on="hole").dropna(
        subset="end"
    )
    top, bottom = (ends[name if name in ends else "depth"] for name in ("top", "bottom"))
    slack = _CORE_END_SLACK * (ends.end - ends.start)

    def on_core(unit_m: float) -> int:
        return int(((top + bottom) * unit_m / 2).between(ends.start, ends.end).sum())

    in_metres, in_feet = on_core(1), on_core(METRES_PER["ft"])
    ends_with_core = ((bottom - ends.end).abs() <= slack).any()
    if in_feet > in_metres or (in_feet == in_metres > 0 and not ends_with_core):
        heading = table.headings[table.place("top" if "top" in ends else "depth")]
        raise CorejaxError(
            f"{table.path}: no unit is given, and the depths fit the core as well in feet as in metres;"
            f" put the unit in the heading, as in '{heading} (m)' or '{heading} (ft)'"
        )


def check_not_measurements(table: Table, names: pd.Series) -> None:
    """Refuse numbers such as porosities. Codes such as 3 or 2.1, which repeat or count up from 1, are classes."""
    values = pd.to_numeric(names.str.replace(",", ".").str.strip("<>% "), errors="coerce")
    distinct = values.dropna().unique()
    if values.notna().mean() < 0.8 or not ((distinct % 1).any() or names.str.contains("%").any()):
        return
    is_finely_graded = (distinct.round(1) != distinct).any() or distinct.min() < 1 or names.str.contains("%").any()
    if is_finely_graded or len(distinct) > max(len(names) / 2, 5):
        raise CorejaxError(
            f"{table.path}: the labels are measurements, such as {names[values.notna()].iloc[0]}, and corejax predicts"
            ' classes; give each a name such as "high porosity", or choose with `columns={"label": "HEADING"}`'
        )


def _overlapping(intervals: pd.DataFrame) -> int:
    ordered = intervals.sort_values("top")
    return int((ordered.top < ordered.bottom.cummax().shift() - 1e-6).sum())


def check_one_hole(table: Table, rows: pd.DataFrame, hole: str) -> None:
    """For a table with no hole column that we know: refuse it if another column seems to name holes.

    That is a column with names like the hole's. Where intervals overlap, it is also one that is headed as a place, or
    that sorts them into logs that do not overlap.
    """
    known = {table.place(name) for name in ("top", "bottom", "depth", "x", "label") if table.has(name)}
    overlaps = _overlapping(rows) if "bottom" in rows else 0
    for place, cells in table.cells.loc[rows.index].drop(columns=list(known)).items():
        names = [name for name in cells.unique()[:1000] if name]
        is_text = not all(re.fullmatch(r"[\d.,+%-]+", name) for name in names) or hole in names
        alike = [name for name in names if _hole_key(name) == _hole_key(hole) or _are_siblings(name, hole)]
        names_others = is_text and alike and {_hole_key(name) for name in names} != {_hole_key(hole)}
        splits_logs = (
            overlaps > len(rows) / 4
            and 1 < len(names) <= len(rows) / 2
            and not any(_overlapping(part) for _, part in rows.groupby(cells))
        )
        is_headed_so = len(names) > 1 and re.match(_PLACE_HEADING, table.headings[place])
        if names_others or splits_logs or (overlaps and is_headed_so):
            raise CorejaxError(
                f"{table.path}: it seems to cover several holes, or another one;"
                f' add `columns={{"hole": "{table.headings[place]}"}}`, or delete that column'
            )


def check_tops_alone(table: Table, tops: pd.DataFrame) -> None:
    """Refuse to take a table for tops alone if it has bottoms or thicknesses under a heading that we do not know."""
    given = pd.to_numeric(table.cells[table.place("top")].str.replace(",", "."), errors="coerce")
    for place, cells in table.cells.drop(columns=table.place("top")).items():
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        looks_like_bottoms = (values > given).all() and (values <= given.shift(-1)).sum() >= max(len(tops) / 2, 1)
        if looks_like_bottoms or re.search(r"(?i)thick|length|bottom|(?<![a-z])base", table.headings[place]):
            raise CorejaxError(f'{table.path}: no bottom column; add one, or use `columns={{"bottom": "HEADING"}}`')
