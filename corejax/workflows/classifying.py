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
from corejax.labelling.book import FILE
from corejax.progress import say
from corejax.settings import ClassifySettings
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import writing
from corejax.workflows.predictions import OUTPUTS, Predictions, summary
from corejax.workflows.saved_labels import KEPT_LABELS, default_labels, mark_seen, page_labels

MODEL = "classifier/model.npz"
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
        labels: the LABELS table. By default, the newer of the run's `labels.csv` and the table it was last given.
        hole: the hole that the labels are in, if they have no such column.
        columns: which heading is meant, as in {"label": "Principal lithology"}.
        redo: classify even if nothing changed, in place of a fine-tuned result.
        options: fields of `corejax.settings.ClassifySettings`.
    """
    settings = ClassifySettings.build(**options)
    with writing(folder) as run:
        store, encoder = run.store(), run.require("pretrain")["key"]
        on_page, page_file = page_labels(run), run.path / FILE
        if labels and on_page and Path(labels).resolve() != page_file.resolve():
            say(f"classify: using {labels} and not the labels made on the page, which are in {page_file}")
        rows, matched = load_labels(labels or default_labels(run), store.layout, hole, columns)
        record = {"settings": dataclasses.asdict(settings)}
        key = fingerprint(encoder, store.fingerprint, record, rows.to_csv(index=False))
        if run.is_current("classify", key) and not redo and not run.was_interrupted("finetune"):
            mark_seen(run, on_page)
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
            mark_seen(run, on_page)
            classifier.save(run.path / MODEL)
            predictions.save(run)
    say(f"classify: {summary(metrics)}")
    return metrics
