"""What the labelling page can ask of a run."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from corejax.app.folder import Run
from corejax.app.label_record import HISTORY, LabelRecord
from corejax.app.labelling.live_model import LiveModel
from corejax.app.labelling.views import TILE_ROWS, CoreViews
from corejax.classifier.suggestions import similar_patches, suggest_patches
from corejax.data.labels import Labels
from corejax.errors import CorejaxError
from corejax.io.headers import METRES_PER
from corejax.plots.colours import class_colours

_CARDS = 12
_SIMILAR = 24


class Session:
    """Changes are made one at a time, so several tabs may be open."""

    def __init__(self, record: LabelRecord, live_model: LiveModel, views: CoreViews) -> None:
        self.record, self.live_model, self.views, self.layout = record, live_model, views, views.layout
        self.version, self._lock = -1, threading.Lock()
        self._files: Any = None
        self._catch_up()

    def _file_stamps(self) -> list[Any]:
        paths = self.record.run.path / HISTORY, self.record.file.path, self.record.store.folder / "store.json"
        return [(path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in paths]

    def _catch_up(self) -> None:
        """Show the record's present labels, and learn from them."""
        self._files = self._file_stamps()
        if len(self.record.changes) == self.version:
            return
        labels, classes = self.record.labels, self.record.state.classes
        class_ids = np.full(len(self.layout.cells), -1, np.int8)
        class_ids[labels.patch_ids] = pd.Index(classes).get_indexer(labels.classes)[labels.class_ids]
        self.version, self.classes, self.class_ids = len(self.record.changes), classes, class_ids
        known = Labels(classes, labels.patch_ids, class_ids[labels.patch_ids].astype(int), labels.row_ids, {})
        self.live_model.update(self.version, known)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[None]:
        with self._lock:
            with self.record.editing(create_file=True):
                store = self.record.store
                if (
                    self._file_stamps()[2] != self._files[2]
                    and Run(self.record.run.path).store.fingerprint != store.fingerprint
                ):
                    raise CorejaxError("the run's sections have changed; stop corejax label, and start it again")
                yield
            self._catch_up()

    def _checked(self, patches: Any) -> np.ndarray:
        if not (isinstance(patches, list) and all(type(i) is int and 0 <= i < len(self.class_ids) for i in patches)):
            raise CorejaxError("no such patch; reload the page")
        return np.array(patches, int)

    def core(self) -> dict[str, Any]:
        """The sections, which never change."""
        layout, unit = self.layout, self.record.run.depth_unit
        sections = layout.sections[["hole", "section", "top_m", "bottom_m", "rows", "columns"]]
        return {
            "sections": sections.assign(row_m=layout.row_m).to_dict("records"),
            "patch_m": layout.patch_mm / 1000,
            "tile_rows": TILE_ROWS,
            "unit": unit,
            "unit_m": METRES_PER[unit],
        }

    def state(self) -> dict[str, Any]:
        """The classes and the score, with versions that tell the page when to look again."""
        if self._file_stamps() != self._files:  # a command, or the user, has changed the labels
            with self._editing():
                pass
        with self._lock:
            classes, counts = self.classes, np.bincount(self.class_ids + 1, minlength=len(self.classes) + 1)[1:]
        scored, metrics = self.live_model.scored
        f1 = {name: scores["f1"] for name, scores in metrics["per_class"].items()} if metrics else {}
        listed = zip(classes, class_colours(len(classes)), counts.tolist(), strict=True)
        return {
            "version": self.version,
            "fitted": self.live_model.fitted[0],
            "scored": scored,
            "macro_f1": metrics and metrics["macro_f1"],
            "classes": [
                {"name": name, "colour": colour, "count": count, "f1": f1.get(name)} for name, colour, count in listed
            ],
        }

    def cells(self, section: int, tile: int) -> dict[str, Any]:
        """A tile's patches, with their labels and predicted classes."""
        ids = self.views.tile_patches(section, tile)
        columns = (
            ids,
            *self.layout.cells[ids].T,
            self.class_ids[ids],
            self.live_model.predict(ids),
        )
        return {"cells": np.column_stack(columns).tolist()}

    def cards(self, like: int | None, page: int) -> dict[str, Any]:
        """Patches to label next, or one patch and those most like it."""
        labelled, model = np.flatnonzero(self.class_ids >= 0), self.live_model.wait(self.version)
        if like is None:
            ids = suggest_patches(self.live_model.features, labelled, model, _CARDS, abs(page))
        else:
            ids = np.append(
                like, similar_patches(self.live_model.features, self._checked([like])[0], labelled, _SIMILAR)
            )
        cards = self.layout.table.iloc[ids][["hole", "depth_m"]].assign(
            patch=ids, label=self.class_ids[ids], predicted=self.live_model.predict(ids)
        )
        return {"cards": cards.to_dict("records")}

    def label(self, change: dict[str, Any]) -> dict[str, Any]:
        """Give `patches` or an `interval` a `label`, or with null erase theirs.

        With `keep`, labelled ones stay as they are. Returns the change's number, for `undo`, and its patches.
        """
        if interval := change.get("interval"):
            table = self.layout.table
            is_inside = table.depth_m.between(interval["top_m"], interval["bottom_m"], "left")
            ids = np.flatnonzero((table.hole == interval["hole"]) & is_inside)
        else:
            ids = self._checked(change["patches"])
        with self._editing():
            ids = np.setdiff1d(ids, self.record.labels.patch_ids) if change.get("keep") else np.unique(ids)
            number = self.record.paint(ids, change["label"])["number"] if len(ids) else None
        return {"change": number, "patches": ids.tolist()}

    def name_class(self, change: dict[str, Any]) -> dict[str, Any]:
        """Create the class `name`, or rename `old` to it."""
        with self._editing():
            number = self.record.name_class(str(change["name"]), change.get("old"))["number"]
        return {"change": number, "patches": []}

    def undo(self, request: dict[str, Any]) -> dict[str, Any]:
        """Cancel one `change`. Later ones, from this tab or another, stand."""
        with self._editing():
            self.record.go_back("undo", int(request["change"]))
        return {}
