"""Opening run folders of format 1.

Format 1 kept no checksums, remembered only the pretraining's settings, held an expert's log as shares of the log's
bins, had no history of labels, and laid out the checkpoints of an unfinished training in its own way.
"""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corejax.core.label_history import Change
from corejax.core.labels import read_labels
from corejax.data.layout import CoreLayout, Layout
from corejax.data.store import Store
from corejax.io.files import checksum, file_fingerprint, read_json, reading, write_json, write_text
from corejax.io.tables import Table, read_table
from corejax.settings.base import Settings
from corejax.settings.core import ClassifySettings, LogSettings
from corejax.settings.petro import PetroSettings
from corejax.settings.training import FinetuneSettings, PretrainSettings

_KEPT_LABELS = "classifier/labels.csv"
_KEPT_EXPERT = "classifier/expert.json"  # as format 2 names it
_OLD_EXPERT = "classifier/expert.npz"
_SETTINGS: dict[str, type[Settings]] = {
    "pretrain": PretrainSettings,
    "classify": ClassifySettings,
    "finetune": FinetuneSettings,
    "log": LogSettings,
    "petro train": PetroSettings,
}


def _log_options(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """The groups, unless they are the ones that an expert implies, and the expert."""
    options: dict[str, Any] = {"groups": record["groups"]} if record["groups"] else {}
    if not (record["compared"] and (path / _OLD_EXPERT).exists()):
        return options
    classes = None
    with contextlib.suppress(OSError, ValueError, KeyError):  # damage to this file is named when it is needed
        classes = len(read_json(path / "metrics.json")["classes"])
    is_implied = len(record["groups"]) == classes and all(names == [name] for name, names in record["groups"].items())
    return ({} if is_implied else options) | {"expert": "expert.npz"}


def upgraded_manifest(path: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest with the parts of format 2. It keeps its number until `upgrade_files` has run."""
    if manifest["corejax_format"] > 1:
        return manifest
    stages, remembered = manifest["stages"], manifest.get("remembered", {})
    settings = {name: record["settings"] for name, record in stages.items() if name in _SETTINGS}
    settings |= {"pretrain": remembered.pop("pretrain")} if "pretrain" in remembered else {}
    options = {name: _SETTINGS[name].from_saved(values).as_options() for name, values in settings.items()}
    if "log" in stages:
        options["log"] |= _log_options(path, stages["log"])
    if remembered.get("predicts"):  # its log's options came from the run that it was predicted with
        remembered["inherited"] = {name: value for name, value in options.get("log", {}).items() if name != "expert"}
    files = {file for record in stages.values() for file in record["outputs"]}
    files -= {file for name, written in manifest["outputs"].items() if name not in stages for file in written}
    checksums = {file: found for file in sorted(files) if (found := checksum(path / file))}
    return manifest | {"checksums": checksums, "options": options, "remembered": remembered}


def _keep_expert(path: Path, record: dict[str, Any]) -> None:
    """Write the expert's log as a table with an interval for each bin. A hole's bins began at its first patch."""
    with (
        reading(path / _OLD_EXPERT, "delete it, and give the expert's table again"),
        np.load(path / _OLD_EXPERT) as saved,
    ):
        store, step_um, rows = Store.open(path / "store"), round(record["settings"]["bin_mm"] * 1000), []
        assert store and isinstance(store.layout, CoreLayout)
        tops_um = (
            pd.Series((store.layout.extents_m()[0] * 1e6).round()).groupby(store.layout.holes, observed=True).min()
        )
        for i, (hole, top_um) in enumerate(tops_um.items()):
            for number, shares in enumerate(saved[f"arr_{i}"], int(top_um // step_um)):
                percents = ["" if np.isnan(share) else str(100 * share) for share in shares]
                rows += [[hole, *(str(n * step_um / 1e6) for n in (number, number + 1)), *percents]] * any(percents)
    headings = ["hole", "top_m", "bottom_m", *(f"{group} (%)" for group in record["compared"])]
    write_text(path / _KEPT_EXPERT, Table(path, headings, pd.DataFrame(rows, dtype=str), {}, ",").to_json())


def _move_history(step: Path) -> None:
    """Give one step's checkpoint the layout of Orbax's manager, or delete it if it was not whole."""
    if (step / "notes.json").exists():
        with reading(step, "delete it to train anew"):
            write_json(step / "notes" / "notes.json", read_json(step / "notes.json") | {"pending": {}})
    elif not (step / "notes").exists():
        shutil.rmtree(step)


def upgrade_files(path: Path, manifest: dict[str, Any]) -> None:
    """Bring the other files to format 2, and note them in the `upgraded_manifest`. It can be repeated after a kill."""
    if "expert" in manifest["options"].get("log", {}):
        _keep_expert(path, manifest["stages"]["log"])
        manifest["checksums"][_KEPT_EXPERT] = checksum(path / _KEPT_EXPERT)
    for pattern in ("encoders/*/checkpoints/*/*", "models/*/checkpoints/*/*", "finetuned/*/*-checkpoints/*"):
        for step in list(path.glob(pattern)):
            if step.name.isdecimal() and path.resolve() in step.resolve().parents:
                _move_history(step)


def _table_change(name: str, rows: pd.DataFrame, number: int) -> Change:
    source: dict[str, Any] = {"name": name, "path": None, "place": None, "columns": {}, "hole": None}
    rows = rows.assign(since=number, placed=number)
    return {
        "kind": "table",
        "rows": rows.to_dict("list"),
        "is_main": True,
        "replaces": True,
        "supersedes": None,
        **source,
    }


def label_changes(path: Path, manifest: dict[str, Any], layout: Layout) -> list[Change]:
    """The history of labels for a run that has none. Format 1 had two tables, and used the newer.

    One was a copy of the table that `classify` last had, and the other was written by the labelling page.
    """
    kept, page, names = path / _KEPT_LABELS, path / "labels.csv", path / "label-classes.json"
    if not (kept.exists() or names.exists()):
        return []
    changes: list[Change] = []
    seen = file_fingerprint(page) if page.exists() else None
    is_page_used = seen and seen != manifest["remembered"].get("page labels")
    on_page = read_labels(read_table(page), layout) if seen and len(page.read_bytes().split()) > 1 else None
    in_table = read_labels(read_table(kept), layout) if kept.exists() else None
    is_page_used = (
        is_page_used
        or in_table is None
        or (on_page is not None and on_page.to_csv(index=False) == in_table.to_csv(index=False))
    )
    sources = [("the last table", in_table), ("labels.csv", on_page)]
    for name, rows in sources if is_page_used else sources[::-1]:
        if rows is not None:
            changes.append(_table_change(name, rows, len(changes) + 1) | {"what": f"{name}, from an earlier release"})
    with reading(names, "delete it; it holds only the names of the classes"):
        classes = read_json(names) if names.exists() and is_page_used else []
        changes += [{"kind": "class", "what": f"made the class {name}", "name": name, "old": None} for name in classes]
    return [change | {"number": number, "time": "", "file": seen} for number, change in enumerate(changes, 1)]


def label_file_notes(changes: list[Change]) -> dict[str, Any]:
    """The notes of a `labels.csv` that `label_changes` has read."""
    seen = changes[0].get("file") if changes else None
    return {"fingerprint": seen, "is_points": True, "holds_more": True} if seen else {}
