"""`corejax encoders`."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from corejax import hosts
from corejax.app.current_labels import labels_so_far
from corejax.app.flags import as_command_line
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.provenance import is_described_part, without_folders
from corejax.app.results import read_history
from corejax.app.runner import Stage
from corejax.app.stages.embed import embed, embedded_count, read_embeddings
from corejax.app.stages.pretrain import trainings
from corejax.classifier.classifier import Classifier
from corejax.data.labels import Labels
from corejax.data.layout import Layout
from corejax.errors import CorejaxError
from corejax.settings.core import ClassifySettings
from corejax.settings.training import PretrainSettings
from corejax.training import checkpoints
from corejax.training.pretraining import settings_for

_SCORES = ["macro_f1", "f1_low", "f1_high"]


def _can_embed(run: Run, encoder: Path, notes: dict[str, Any]) -> bool:
    """Whether the encoder belongs to the present patches, and corejax has its code or its embeddings."""
    store = run.store
    if is_described_part(notes["settings"]["arch"]):
        return embedded_count(encoder, store) == len(store)
    is_present = run.record("pretrain") and run.weights("pretrain").parent == encoder
    return bool(is_present or notes["store"] == store.head(notes["sources"]).fingerprint)


def _options(settings: dict[str, Any], layout: Layout) -> str:
    """The command-line options that train an encoder with these settings."""
    own = {name: value for name, value in settings.items() if is_described_part(value)}
    stand_ins: dict[str, Any] = dict.fromkeys(own, object)  # any callable counts as a part of one's own
    saved = PretrainSettings.from_saved(settings | stand_ins)
    unjoined = {"join_dinov2": False} if settings_for(saved, layout) != saved else {}
    return as_command_line(without_folders(saved.as_options() | unjoined | own))


def _row(run: Run, encoder: Path, notes: dict[str, Any], labels: Labels | None) -> dict[str, Any]:
    history = read_history(encoder / "weights")
    row = {
        "encoder": encoder.name,
        "current": bool(run.record("pretrain")) and run.weights("pretrain").parent == encoder,
        "steps": history[-1]["step"] if history else 0,
        "loss": round(history[-1]["loss"], 4) if history else None,
    }
    scores = [None] * len(_SCORES)
    if labels:
        settings = Stage(run, "classify").settings(ClassifySettings)
        metrics = Classifier.fit(read_embeddings(run, encoder), run.store.layout, labels, settings).metrics
        scores = [metrics["macro_f1"], *(metrics["macro_f1_90_percent_interval"] or [None, None])]
    return row | dict(zip(_SCORES, scores, strict=True)) | {"options": _options(notes["settings"], run.store.layout)}


def encoder_table(run: Run, tables: InputTables) -> pd.DataFrame:
    """A row for each finished encoder, the best first. All are scored with the same labels, blocks and classifier."""
    labels: list[Labels | None] = []

    def survey() -> list[tuple[str, dict[str, Any], bool]]:
        labels.append(labels_so_far(run, tables, least_classes=2))
        found = {
            name: notes
            for name, notes in trainings(run).items()
            if checkpoints.exists(run.path / "encoders" / name / "weights")
        }
        if not found:
            raise CorejaxError(f"{run.path} has no encoder yet; run `corejax pretrain` on it first")
        return [
            (name, notes, bool(labels[0]) and _can_embed(run, run.path / "encoders" / name, notes))
            for name, notes in found.items()
        ]

    rows = []
    for name, notes, is_scored in hosts.on_first(survey):
        encoder = run.path / "encoders" / name
        if is_scored:
            embed(run, encoder)
        rows.append(
            hosts.on_first(functools.partial(_row, run, encoder, notes, labels[0] if labels and is_scored else None))
        )
    table = pd.DataFrame(rows).astype(dict.fromkeys(["loss", *_SCORES], float)).round(4)
    return table.sort_values("macro_f1", ascending=False, kind="stable", ignore_index=True)
