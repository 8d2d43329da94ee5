"""The labels made in the browser: an ordinary table of points, rewritten whole before a change counts."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from corejax.core.labels import MAX_CLASSES, label_hits, patches_under, read_labels
from corejax.data.labels import Labels, class_key, unify_spellings
from corejax.data.layout import CoreLayout
from corejax.errors import CorejaxError
from corejax.io.files import file_fingerprint, read_json, reading, write_json
from corejax.io.tables import read_table, write_table

PAGE_LABELS = "labels.csv"
_COLUMNS = ["hole", "depth_m", "x_mm", "label", "section"]
_MOST_PLACEHOLDERS = 200
_LONGEST_NAME = 80


def is_empty(path: Path) -> bool:
    """Whether the page's file has no labels in it."""
    return path.read_bytes().strip() == ",".join(_COLUMNS).encode()


class PageLabels:
    """A label is a point on the core, so it outlasts a change of patch size. Those off the core are kept too."""

    def __init__(self, folder: Path, layout: CoreLayout) -> None:
        self.path, self._classes_path, self.layout = folder / PAGE_LABELS, folder / "label-classes.json", layout
        self._stamp: tuple[int, int] | None = None
        self._foreign = False  # the file holds more than we would write back
        with reading(self._classes_path, "delete it; it holds only the order of the classes"):
            self.classes: list[str] = list(read_json(self._classes_path)) if self._classes_path.exists() else []
        self._adopt(self._points(np.empty(0, int), []))
        self.refresh()

    def _points(self, patch_ids: np.ndarray, names: object) -> pd.DataFrame:
        return (
            self.layout.table.iloc[patch_ids]
            .assign(label=names, patch=patch_ids)[[*_COLUMNS, "patch"]]
            .astype({"hole": str, "label": str, "section": str})
        )

    def _as_points(self, rows: pd.DataFrame) -> pd.DataFrame:
        if "depth_m" in rows:
            return rows.reindex(columns=_COLUMNS, fill_value="").assign(patch=patches_under(rows, self.layout))
        row_ids, patch_ids, _ = label_hits(rows, self.layout)
        on_core = self._points(patch_ids, rows.label.to_numpy()[row_ids]).drop_duplicates("patch", keep="last")
        # Where an interval has no core yet, points down the middle stand for it until that core is ingested.
        counts = np.ceil((rows.bottom_m - rows.top_m) / self.layout.spacing_m).clip(0, _MOST_PLACEHOLDERS).astype(int)
        spread = rows.assign(count=counts).loc[rows.index.repeat(counts)]
        along = (spread.groupby(level=0).cumcount() + 0.5) / spread["count"]
        depth_m = (spread.top_m + along * (spread.bottom_m - spread.top_m)).round(6)
        middle = self._as_points(spread.assign(depth_m=depth_m, x_mm=round(self.layout.sections.width_mm.min() / 2, 1)))
        return pd.concat([middle[middle.patch == -1], on_core])

    def _unified(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        names = unify_spellings(pd.Series([*self.classes, *rows.label], dtype=str))
        if names.nunique() > MAX_CLASSES:
            raise CorejaxError(f"there can be at most {MAX_CLASSES} classes; merge some")
        return rows.assign(label=names.to_numpy()[len(self.classes) :]), list(names.unique())

    def _adopt(self, rows: pd.DataFrame) -> None:
        self.rows, self.classes = self._unified(rows)
        shown = self.rows[self.rows.patch >= 0].drop_duplicates("patch", keep="last")
        class_ids = np.full(len(self.layout.cells), -1, np.int8)
        class_ids[shown.patch] = pd.Index(self.classes).get_indexer(shown.label)
        self.class_ids = class_ids  # [N]: each patch's class, or -1

    def _file_stamp(self) -> tuple[int, int] | None:
        return (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.exists() else None

    def refresh(self) -> bool:
        """Read the file again if something else has changed it, and say whether it had."""
        if (stamp := self._file_stamp()) in (self._stamp, None):
            return False
        if is_empty(self.path):
            self._adopt(self.rows.iloc[:0])
        else:
            table = read_table(self.path)
            rows = read_labels(table, self.layout)
            self._foreign = table.headings not in (_COLUMNS, _COLUMNS[:-1]) or len(rows) < len(table.cells)
            self._adopt(self._as_points(rows))
        self._stamp = stamp
        return True

    def _write(self, rows: pd.DataFrame) -> None:
        rows, _ = self._unified(rows)
        if self._foreign:
            shutil.copy(self.path, self.path.with_name(f"labels-original-{file_fingerprint(self.path)[:6]}.csv"))
        write_table(self.path, rows[_COLUMNS])
        self._stamp, self._foreign = self._file_stamp(), False
        self._adopt(rows)
        write_json(self._classes_path, self.classes)

    def load(self, rows: pd.DataFrame) -> None:
        """Add a clean LABELS table. Patches that have a label already keep it."""
        points = self._as_points(rows)
        free = (points.patch < 0) | (self.class_ids[points.patch.clip(0)] < 0)
        self._write(pd.concat([points[free], self.rows]).drop_duplicates(keep="last"))

    def assign(self, patch_ids: np.ndarray, names: list[str | None]) -> list[str | None]:
        """Label each patch, or with None clear it. Returns what each had before."""
        if unknown := set(names) - {None, *self.classes}:
            raise CorejaxError(f"there is no class {unknown.pop()!r} any more; choose one again")
        before = [self.classes[i] if i >= 0 else None for i in self.class_ids[patch_ids]]
        given = np.array([name is not None for name in names], bool)
        added = self._points(patch_ids[given], [name for name in names if name is not None])
        self._write(pd.concat([self.rows[~self.rows.patch.isin(patch_ids)], added]))
        return before

    def name_class(self, name: str, old: str | None = None) -> None:
        """Create a class, or rename `old`."""
        name = " ".join(name.split())
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise CorejaxError(f"a class needs a name of 1 to {_LONGEST_NAME} characters")
        if class_key(name) in {class_key(other) for other in self.classes if other != old}:
            raise CorejaxError(f"there is a class {name!r} already; choose another name")
        kept = self.classes
        self.classes = [name if other == old else other for other in kept] if old in kept else [*kept, name]
        try:
            self._write(self.rows.assign(label=self.rows.label.mask(self.rows.label == old, name)))
        except (CorejaxError, OSError):
            self.classes = kept
            raise

    def labels(self) -> Labels:
        """The labelled patches."""
        ids = np.flatnonzero(self.class_ids >= 0)
        return Labels(list(self.classes), ids, self.class_ids[ids].astype(int), ids, {})
