"""`corejax classify`."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from corejax.classifier.fitting import fit_classifier
from corejax.data.files import PathLike, fingerprint, read_json
from corejax.data.labels import Labels, match_labels, read_labels
from corejax.data.layout import CoreLayout, Layout
from corejax.data.tables import ColumnChoices, read_table, write_table
from corejax.errors import CorejaxError
from corejax.labelling.book import FILE
from corejax.progress import say
from corejax.settings import ClassifySettings
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import Run, writing
from corejax.workflows.predictions import OUTPUTS, Predictions, summary

MODEL = "classifier/model.npz"
KEPT_LABELS = "classifier/labels.csv"
_NOTES = {
    "off_core": "label rows cover no patch's centre",
    "on_no_picture": "label rows fall where there is no picture, and are skipped",
    "contested": "patches have two classes: the thinner interval wins, then the later row",
}


def holes_of(layout: Layout) -> list[str] | None:
    """The holes' names, or None for located images."""
    return list(layout.sections.hole.unique()) if isinstance(layout, CoreLayout) else None


def load_labels(
    path: PathLike, layout: Layout, hole: str | None = None, columns: ColumnChoices = None
) -> tuple[pd.DataFrame, Labels]:
    """A LABELS table, cleaned, and the patches that it labels."""
    rows = read_labels(read_table(path, columns), holes_of(layout), hole)
    return rows, match_labels(rows, layout, path)


def saved_labels(run: Run) -> Path | None:
    """The labels made with `corejax label`, or else the run's copy of those it was last given."""
    return next((path for path in (run.path / FILE, run.path / KEPT_LABELS) if path.exists()), None)


def default_labels(run: Run) -> Path:
    """`saved_labels`, which must exist."""
    if (path := saved_labels(run)) is None:
        raise CorejaxError(
            f"{run.path} has no labels yet; give a table with --labels, or make some with `corejax label`"
        )
    say(f"labels: using {path}")
    return path


def classify(
    folder: PathLike,
    labels: PathLike | None = None,
    *,
    hole: str | None = None,
    columns: ColumnChoices = None,
    redo: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Fit an SVM to the labels, and write `predictions.csv` and `metrics.json`. Returns the metrics.

    Args:
        folder: a run that has been through `pretrain`.
        labels: the LABELS table. By default, the run's `labels.csv`, or else the table it was last given.
        hole: the hole that the labels are in, if they have no such column.
        columns: which heading is meant, as in {"label": "Principal lithology"}.
        redo: classify even if nothing changed, in place of a fine-tuned result.
        options: fields of `corejax.settings.ClassifySettings`.
    """
    settings = ClassifySettings.build(**options)
    with writing(folder) as run:
        store, encoder = run.store(), run.require("pretrain")["key"]
        rows, matched = load_labels(labels or default_labels(run), store.layout, hole, columns)
        record = {"settings": dataclasses.asdict(settings)}
        key = fingerprint(encoder, store.fingerprint, record, rows.to_csv(index=False))
        if run.is_current("classify", key) and not redo:
            say(
                "classify: up to date"
                + ("; the fine-tuned result stands, unless you add --redo" if run.stage("finetune") else "")
            )
            return read_json(run.path / "metrics.json")
        for name, note in _NOTES.items():
            if matched.counts[name]:
                say(f"classify: {matched.counts[name]:,} {note}")
        if lost := sorted(set(rows.label) - set(matched.classes)):
            say(f"classify: no patch is labelled {', '.join(lost)}, so it cannot be predicted")
        classifier, evidence, metrics = fit_classifier(current_embeddings(run), store.layout, matched, settings)
        predictions = Predictions(*classifier.predict(evidence), metrics)
        with run.redoing("classify", key, [*OUTPUTS, MODEL], **record):
            write_table(run.path / KEPT_LABELS, rows)
            classifier.save(run.path / MODEL)
            predictions.save(run)
    say(f"classify: {summary(metrics)}")
    return metrics
