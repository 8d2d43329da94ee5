"""Opening run folders of format 1.

Format 1 kept no checksums, remembered only the pretraining's settings, held an expert's log as shares of the log's
bins, and laid out the checkpoints of an unfinished training in its own way.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corejax.io.files import checksum, read_json, reading, write_json, write_text
from corejax.io.sheets import clean
from corejax.io.tables import Table
from corejax.settings.base import Settings
from corejax.settings.core import ClassifySettings, LogSettings
from corejax.settings.petro import PetroSettings
from corejax.settings.training import FinetuneSettings, PretrainSettings

_KEPT_LABELS, _KEPT_EXPERT = "classifier/labels.csv", "classifier/expert.json"  # as format 2 names them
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
    if not (record["compared"] and (path / _OLD_EXPERT).exists() and (path / "log.csv").exists()):
        return options
    with reading(path / "log.csv", "delete it, and give the expert's table again"):
        classes = len(pd.read_csv(path / "log.csv", nrows=0).columns) - 3
    is_implied = len(record["groups"]) == classes and all(names == [name] for name, names in record["groups"].items())
    return ({} if is_implied else options) | {"expert": "the earlier table"}


def upgraded_manifest(path: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest with the parts of format 2. It keeps its number until `upgrade_files` has run."""
    if manifest["corejax_format"] > 1:
        return manifest
    stages, remembered = manifest["stages"], manifest.get("remembered", {})
    settings = {name: record["settings"] for name, record in stages.items() if name in _SETTINGS}
    settings |= {"pretrain": remembered.pop("pretrain")} if "pretrain" in remembered else {}
    options = {name: _SETTINGS[name](**values).as_options() for name, values in settings.items()}
    if "log" in stages:
        options["log"] |= _log_options(path, stages["log"])
    if remembered.get("predicts"):  # its log's options came from the run that it was predicted with
        remembered["inherited"] = {name: value for name, value in options.get("log", {}).items() if name != "expert"}
    files = {file for record in stages.values() for file in record["outputs"]} | {_KEPT_LABELS}
    files -= {file for name, written in manifest["outputs"].items() if name not in stages for file in written}
    checksums = {file: found for file in sorted(files) if (found := checksum(path / file))}
    return manifest | {"checksums": checksums, "options": options, "remembered": remembered}


def _keep_expert(path: Path, groups: list[str]) -> None:
    """Write the expert's log as a table with an interval for each bin."""
    with (
        reading(path / _OLD_EXPERT, "delete it, and give the expert's table again"),
        np.load(path / _OLD_EXPERT) as saved,
    ):
        percent = 100 * np.concatenate([saved[f"arr_{hole}"] for hole in range(len(saved.files))])
        bins = pd.read_csv(path / "log.csv", usecols=[0, 1, 2], dtype=str, keep_default_na=False).map(clean)
        cells = bins.join(pd.DataFrame(percent).astype(str).where(~np.isnan(percent), ""))[~np.isnan(percent).all(1)]
    headings = ["hole", "top_m", "bottom_m", *(f"{group} (%)" for group in groups)]
    write_text(
        path / _KEPT_EXPERT, Table(path, headings, cells.set_axis(range(len(headings)), axis=1), {}, ",").to_json()
    )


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
        _keep_expert(path, manifest["stages"]["log"]["compared"])
        manifest["checksums"][_KEPT_EXPERT] = checksum(path / _KEPT_EXPERT)
    for pattern in ("encoders/*/checkpoints/*/*", "models/*/checkpoints/*/*", "finetuned/*/*-checkpoints/*"):
        for step in list(path.glob(pattern)):
            if step.name.isdecimal() and path.resolve() in step.resolve().parents:
                _move_history(step)
