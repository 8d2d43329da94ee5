"""The labels that a command works with, and whether the run's predictions are from them."""

from typing import Any

import pandas as pd

from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.label_file import FILE
from corejax.app.label_record import HISTORY, LabelRecord, read_changes
from corejax.app.label_tables import describe_effect, follow_main_table, load_table, main_table_path
from corejax.app.runner import Stage
from corejax.app.source_run import source_key
from corejax.core.label_history import active_numbers
from corejax.core.labels import read_labels
from corejax.core.matching import match_labels
from corejax.data.labels import Labels
from corejax.errors import CorejaxError
from corejax.io.files import checksum, fingerprint
from corejax.io.tables import read_table


def take_in_labels(record: LabelRecord, tables: InputTables, stage: Stage) -> None:
    """Within `record.editing`: take in the table that `classify` was given, or else any edits to the last one."""
    if not (table := tables.table(stage)):
        follow_main_table(record, tables.followed)
    elif table.path.resolve() != record.file.path.resolve():  # that one is always taken in
        load_table(record, table, tables.hole, is_main=True)


def labels_so_far(run: Run, tables: InputTables, least_classes: int) -> Labels | None:
    """The table that a command was given, which is not recorded; or else the run's labels, if it has any."""
    if table := tables.table(Stage(run, "classify")):
        return match_labels(
            read_labels(table, run.store.layout, tables.hole), run.store.layout, table.path, least_classes
        )
    with (record := LabelRecord(run)).editing(save=False):
        follow_main_table(record, tables.followed)
    return record.require_classes(least_classes) if record.labels.classes else None


def classify_inputs(run: Run, settings: dict[str, Any], record: LabelRecord) -> list[Any]:
    """What the result of `classify` depends on."""
    inputs = [run.require("pretrain")["key"], run.store.fingerprint, {"settings": settings}, record.state.text()]
    return [*inputs, source_key(run), record.state.source_names] if record.state.source_names else inputs


def _stamp(run: Run, main_table: str | None) -> list[str | None]:
    return [checksum(run.path / name) for name in (HISTORY, FILE, main_table) if name]


def mark_labels_seen(run: Run, record: LabelRecord) -> None:
    """Note that `classify` has just taken in the record."""
    is_latest = len(read_changes(run.path)[0]) == len(record.changes)  # the page may have gone on meanwhile
    table = main_table_path(record)
    stamp = _stamp(run, table) if is_latest else None
    run.remember("labels", {"changes": len(record.changes), "table": table, "stamp": stamp})


def check_labels_seen(run: Run) -> None:
    """Refuse to build on predictions that are older than the labels."""
    classified, seen = run.require("classify"), run.recall("labels") or {}
    if _stamp(run, seen.get("table")) in ([None, None], seen.get("stamp")):
        return
    with (record := LabelRecord(run)).editing(save=False):
        follow_main_table(record, read_table)
        if record.changes and fingerprint(*classify_inputs(run, classified["settings"], record)) != classified["key"]:
            raise CorejaxError(f"{run.path}: a label has changed since the last classify; run `corejax classify` first")


def edit_history(run: Run, tables: InputTables, undo: int | None, restore: int | None) -> pd.DataFrame:
    """Make the changes that `corejax labels` was asked for, and list them all."""
    with (record := LabelRecord(run)).editing():
        before = record.by_patch()
        for kind, number in [("restore", restore), ("undo", undo)]:
            if number is not None:
                record.messages.append(
                    f"{record.go_back(kind, number)['what']}: {describe_effect(before, record.by_patch())}"
                )
        if table := tables.table(Stage(run, "classify")):
            load_table(record, table, tables.hole, is_main=False)
    history = pd.DataFrame(record.changes, columns=["number", "time", "kind", "what"])
    is_in_force = history.number.isin(active_numbers(record.changes)) | history.kind.isin(
        ["undo", "restore", "sections"]
    )
    return history.assign(undone=~is_in_force)[["number", "time", "undone", "what"]]
