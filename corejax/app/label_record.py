"""A run's one record of labels: a history of changes, to which commands and the labelling page only ever append."""

import contextlib
import datetime
import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from corejax.app import migration
from corejax.app.folder import Run
from corejax.app.label_file import LabelFile
from corejax.app.source_run import read_source, source_classes
from corejax.classifier.source_labels import SourceLabels
from corejax.core.label_changes import LabelledPatches, points_on
from corejax.core.label_history import Change, LabelState, replay
from corejax.core.labels import MAX_CLASSES
from corejax.core.matching import check_classes
from corejax.core.scan_places import geometry_of
from corejax.data.labels import Labels, class_key
from corejax.data.layout import CoreLayout
from corejax.data.store import Store
from corejax.errors import CorejaxError
from corejax.io.files import appending, reading
from corejax.progress import say

HISTORY = "label-history.jsonl"
LOCK = ".label-history.lock"
_LONGEST_NAME = 80
_MEND = "copy it again; or delete it, and give your labels again"


def read_changes(folder: Path) -> tuple[list[Change], int]:
    """The changes on disk, and their size in bytes. A last line with no end was never reported as saved."""
    content = (folder / HISTORY).read_bytes() if (folder / HISTORY).exists() else b""
    size = content.rfind(b"\n") + 1
    with reading(folder / HISTORY, _MEND):
        changes = [json.loads(line) for line in content[:size].splitlines()]
        if [change["number"] for change in changes] != list(range(1, len(changes) + 1)):
            raise ValueError("a change is missing")
    return changes, size


class LabelRecord:
    """The history, and the labels that it gives a store's patches. Make changes within `editing`."""

    def __init__(self, run: Run, store: Store | None = None) -> None:
        self.run, self.store = run, run.store if store is None else store
        self.layout = self.store.layout
        self.file = LabelFile(run.path)
        self._patches = LabelledPatches(self.layout)
        self._size = -1
        self.messages: list[str] = []  # for the user, once the changes are saved
        self._load()

    def _load(self) -> None:
        if self._size >= 0 and self._size == self._size_on_disk():
            return
        self.changes, self._size = read_changes(self.run.path)
        self._saved = len(self.changes)
        if self._saved < (self.run.recall("labels") or {}).get("changes", 0) and (self.run.path / HISTORY).exists():
            raise CorejaxError(f"{self.run.path / HISTORY} is missing or damaged; {_MEND}")
        self._forget_state()
        if not self.changes:
            self.changes += migration.label_changes(self.run.path, self.run.manifest, self.layout)

    def _size_on_disk(self) -> int:
        return (self.run.path / HISTORY).stat().st_size if (self.run.path / HISTORY).exists() else 0

    def _forget_state(self) -> None:
        for name in ("state", "labels"):
            vars(self).pop(name, None)

    @cached_property
    def state(self) -> LabelState:
        """After every change so far."""
        with reading(self.run.path / HISTORY, _MEND):
            return self._replay(self.changes)

    def _replay(self, changes: list[Change]) -> LabelState:
        sections = geometry_of(self.store.sources) if isinstance(self.layout, CoreLayout) else []
        return replay(changes, sections, source_classes(self.run))

    def source(self) -> SourceLabels | None:
        """The labels of the run that this one was predicted from."""
        return read_source(self.run, self.state.source_names)

    def clustered_patches(self) -> np.ndarray:
        """Those that have their label only because their cluster was named."""
        named = [change["number"] for change in self.changes if "cluster" in change]
        since = np.concatenate([np.empty(0), *(layer.rows.since for layer in self.state.layers)])
        return self.labels.patch_ids[np.isin(since[self.labels.row_ids], named)]

    @cached_property
    def labels(self) -> Labels:
        """The labelled patches."""
        return self._patches.labels(self.state)

    def by_patch(self, as_of: int | None = None) -> pd.Series:
        """Each labelled patch's class, by name: now, or after the change of this number."""
        labels = self.labels if as_of is None else self._patches.labels(self._replay(self.changes[:as_of]))
        return pd.Series(np.array(labels.classes, object)[labels.class_ids], labels.patch_ids)

    def require_classes(self, least: int) -> Labels:
        """The labels, which must hold this many classes. Those of a source count too."""
        if len((widened := self.labels.with_classes(filter(None, self.state.source_names.values()))).classes) >= least:
            return widened
        if not self.state.layers:
            raise CorejaxError(f"{self.run.path} has no labels yet; give a table with `labels`, or use `corejax label`")
        if len(self.labels.classes) < least and (len(self.state.layers) > 1 or not self.state.tables):
            found = f"only labels of {self.labels.classes[0]!r}" if self.labels.classes else "no label left"
            raise CorejaxError(
                f"{self.run.path} has {found}; label two classes, or go back to an earlier state with `corejax labels`"
            )
        layer = self.state.layers[0]
        check_classes(self.labels, layer.rows, self.layout, self.changes[layer.number - 1].get("name"), least)
        return self.labels

    @contextlib.contextmanager
    def editing(self, save: bool = True, create_file: bool = False) -> Iterator[None]:
        """Catch up with other writers, and then make changes. With `save`, they are written if the block ends well."""
        with filelock.FileLock(self.run.path / LOCK) if save else contextlib.nullcontext():
            self._load()
            self.messages = []
            try:
                self.file.take_in_edits(self)
                yield
                if save:
                    self._save(create_file)
            except BaseException:
                self._size = -1
                self._load()
                raise

    def _append_new_changes(self) -> None:
        if new := self.changes[self._saved :]:
            with appending(self.run.path / HISTORY, self._size) as file:
                file.write("".join(json.dumps(change, ensure_ascii=False) + "\n" for change in new).encode())
            self._saved, self._size = len(self.changes), self._size_on_disk()

    def _save(self, create_file: bool) -> None:
        self._append_new_changes()
        self.file.update(self, create_file)
        for message in self.messages:
            say(f"labels: {message}")

    def move_to(self, store: Store, save: bool) -> None:
        """Within `editing`: go on with a store that is about to be committed, after saving the history so far."""
        if save:
            self._append_new_changes()
        self.store, self.layout, self._patches = store, store.layout, LabelledPatches(store.layout)
        self._forget_state()

    def add(self, kind: str, what: str, **fields: Any) -> Change:
        """Append a change."""
        time = datetime.datetime.now().astimezone().isoformat(" ", "seconds")
        self.changes.append({"number": len(self.changes) + 1, "time": time, "kind": kind, "what": what, **fields})
        self._forget_state()
        if len(self.state.classes) > MAX_CLASSES:
            raise CorejaxError(f"there can be at most {MAX_CLASSES} classes; merge some")
        return self.changes[-1]

    def _points(self, patch_ids: np.ndarray, name: str, what: str, **fields: Any) -> Change:
        assert isinstance(self.layout, CoreLayout)
        return self.add(
            "points", what, rows=points_on(self.state, self.layout, patch_ids, name).to_dict("list"), **fields
        )

    def _check_class(self, name: str) -> None:
        if name not in self.state.classes:
            raise CorejaxError(f"there is no class {name!r} any more; choose one again")

    def spelled(self, name: str, old: str | None = None) -> str:
        """A name that the user typed, as the class that has it spells it. `old` may be spelled anew."""
        name = " ".join(name.split())
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise CorejaxError(f"a class needs a name of 1 to {_LONGEST_NAME} characters")
        return {class_key(other): other for other in self.state.classes if other != old}.get(class_key(name), name)

    def paint(self, patch_ids: np.ndarray, name: str | None) -> Change:
        """Label patches by hand, or with None erase their labels."""
        if name is None:
            return self._points(patch_ids, "", f"erased {len(patch_ids):,}")
        self._check_class(name)
        return self._points(patch_ids, name, f"labelled {len(patch_ids):,} as {name}")

    def name_cluster(self, cluster: str, patch_ids: np.ndarray, name: str) -> Change:
        """Label some patches of a cluster, with a class that may be new."""
        name = self.spelled(name)
        return self._points(patch_ids, name, f"labelled {len(patch_ids):,} of {cluster} as {name}", cluster=cluster)

    def name_class(self, name: str, old: str | None = None) -> Change | None:
        """Create a class; or rename `old`, which merges it into any class of that name. None if nothing changes."""
        name = self.spelled(name, old)
        if not old:
            return (
                None if name in self.state.classes else self.add("class", f"made the class {name}", name=name, old=old)
            )
        self._check_class(old)
        what = f"merged {old} into {name}" if name in self.state.classes else f"renamed {old} to {name}"
        return None if name == old else self.add("class", what, name=name, old=old)

    def delete_class(self, name: str) -> Change:
        """Erase a class's labels, and remove it."""
        self._check_class(name)
        by_patch = self.by_patch()
        patch_ids = by_patch.index[by_patch == name].to_numpy()
        return self._points(patch_ids, "", f"deleted {name} and its {len(patch_ids):,} labels", deletes=name)

    def follow_source(self, before: dict[str, str], renamed: dict[str, str]) -> None:
        """Keep each class whole though the source has `renamed` it. `before` is the earlier `source_names`."""
        for old, own in before.items():
            names, new = self.state.source_names, renamed.get(class_key(old), "")
            if old in names:
                continue
            if not names.get(new):
                if own in self.labels.classes:
                    self.messages.append(f"the trained run no longer has {old}, so {own} has only this run's labels")
            elif own == old and own in self.state.classes:
                self.name_class(names[new], old=own)
            elif own == old or new in before:  # unused here, or merged into a class that has its own history here
                continue
            elif own:
                self.name_class(own, old=names[new])
            else:
                self.delete_class(names[new])

    def go_back(self, kind: str, number: int) -> Change:
        """To "undo" cancels one change, and to "restore" cancels all those after it."""
        if not 1 <= number <= len(self.changes):
            raise CorejaxError(f"`{kind}` is {number}: the changes are numbered from 1 to {len(self.changes)}")
        return self.add(
            kind, f"undid change {number}" if kind == "undo" else f"went back to change {number}", of=number
        )
