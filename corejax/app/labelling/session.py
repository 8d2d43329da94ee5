"""The labels as the labelling page has them, and the changes that it can make."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from corejax.app.folder import Run
from corejax.app.label_record import HISTORY, LabelRecord
from corejax.app.labelling.clusters import PageClusters
from corejax.app.labelling.live_model import Fit, LiveModel
from corejax.classifier.source_labels import SourceLabels
from corejax.core.label_history import Change
from corejax.data.labels import Labels
from corejax.errors import CorejaxError

Answer = dict[str, Any]


class Snapshot(NamedTuple):
    """The labels after some number of changes."""

    version: int
    colour_ids: dict[str, int]  # of each class
    label_ids: np.ndarray  # [patches]: places among those classes, or -1
    from_clusters: int

    @property
    def classes(self) -> list[str]:
        return list(self.colour_ids)


def _answer(change: Change | None, **more: Any) -> Answer:
    """The change's number, for `undo`; or None if there was nothing to save."""
    return {"change": change and change["number"], **more}


class Session:
    """Changes are made one at a time, so several tabs may be open."""

    def __init__(
        self, record: LabelRecord, live_model: LiveModel, clusters: PageClusters, source: SourceLabels | None
    ) -> None:
        """The `source` has the live model's kind of features, and its classes' first names."""
        self.record, self.live_model, self.clusters, self.source = record, live_model, clusters, source
        self._snapshot, self._lock = Snapshot(-1, {}, np.empty(0), 0), threading.Lock()
        self._files: Any = None
        self._catch_up()

    def _file_stamps(self) -> list[Any]:
        paths = self.record.run.path / HISTORY, self.record.file.path, self.record.store.folder / "store.json"
        return [(path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in paths]

    def _catch_up(self) -> None:
        """Show the record's present labels, and learn from them."""
        self._files = self._file_stamps()
        if (version := len(self.record.changes)) == self._snapshot.version:
            return
        labels, state = self.record.labels, self.record.state
        label_ids = labels.by_patch(len(self.record.store), state.classes)
        self._snapshot = Snapshot(version, state.colour_ids, label_ids, len(self.record.clustered_patches()))
        known = Labels(state.classes, labels.patch_ids, label_ids[labels.patch_ids].astype(int), labels.row_ids, {})
        source = self.source and self.source.renamed(state.source_names)
        self.live_model.update(Fit(version, dataclasses.replace(self.live_model.features, source=source), known))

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

    def snapshot(self) -> Snapshot:
        """The present labels, with any change that a command or the user has made to the files."""
        if self._file_stamps() != self._files:
            with self._editing():
                pass
        return self._snapshot

    def checked(self, patches: Any) -> np.ndarray:
        """The ids of patches that the page has named."""
        count = len(self._snapshot.label_ids)
        if not (isinstance(patches, list) and all(type(i) is int and 0 <= i < count for i in patches)):
            raise CorejaxError("no such patch; reload the page")
        return np.unique(np.array(patches, int))

    def label(self, request: Answer) -> Answer:
        """Give `patches` or an `interval` a `label`, or with null erase theirs. `keep` spares labelled ones."""
        if interval := request.get("interval"):
            table = self.record.layout.table
            is_inside = table.depth_m.between(interval["top_m"], interval["bottom_m"], "left")
            ids = np.flatnonzero((table.hole == interval["hole"]) & is_inside)
        else:
            ids = self.checked(request["patches"])
        with self._editing():
            present = self.record.by_patch().reindex(ids, fill_value="").to_numpy()
            is_new = present == "" if request.get("keep") else present != (request["label"] or "")
            ids = ids[is_new] if request.get("keep") else ids
            change = self.record.paint(ids, request["label"]) if is_new.any() else None
        return _answer(change)

    def name_class(self, request: Answer) -> Answer:
        """Create the class `name`, or rename `old` to it. The answer has the name as the run spells it."""
        with self._editing():
            name = self.record.spelled(str(request["name"]), request.get("old"))
            change = self.record.name_class(name, request.get("old"))
        return _answer(change, name=name)

    def delete_class(self, request: Answer) -> Answer:
        """Remove the class `name`, with its labels."""
        with self._editing():
            change = self.record.delete_class(str(request["name"]))
        return _answer(change)

    def name_cluster(self, request: Answer) -> Answer:
        """Give a sample of a `cluster` the class `name`. Labels that the user made in other ways stay."""
        if (cluster := request["cluster"]) not in range(len(self.clusters.samples)):
            raise CorejaxError("no such cluster; reload the page")
        with self._editing():
            name, sample = self.record.spelled(str(request["name"])), self.clusters.samples[cluster]
            ids = np.setdiff1d(sample, np.setdiff1d(self.record.labels.patch_ids, self.record.clustered_patches()))
            if not len(ids):
                raise CorejaxError("you have labelled this cluster's patches already; paint over them to change them")
            is_new = (self.record.by_patch().reindex(ids) != name).any()
            change = self.record.name_cluster(self.clusters.found.classes[cluster], ids, name) if is_new else None
        return _answer(change)

    def undo(self, request: Answer) -> Answer:
        """Cancel one `change`. Later ones, from this tab or another, stand. To cancel an undo is to redo."""
        with self._editing():
            change = self.record.go_back("undo", int(request["change"]))
        return _answer(change)
