"""`corejax classify`."""

from pathlib import Path

import pandas as pd

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.labelling.page_labels import PAGE_LABELS
from corejax.app.provenance import provenance
from corejax.app.results import Metrics, read_metrics, settings_so_far, summary, write_predictions
from corejax.app.runner import Stage, invalidate
from corejax.app.saved_labels import KEPT_LABELS, default_labels, mark_seen, page_fingerprint, saved_labels
from corejax.app.stages.embed import embed, read_embeddings
from corejax.classifier.classifier import Classifier
from corejax.core.labels import match_labels, read_labels
from corejax.data.labels import Labels
from corejax.io.tables import Table, table_text
from corejax.progress import say
from corejax.settings.core import ClassifySettings

MODEL = "classifier/model.npz"
_NOTES = {
    "off_core": "label rows cover no patch's centre",
    "on_no_picture": "label rows fall where there is no picture, and are skipped",
    "contested": "patches have two classes: the thinner interval wins, then the later row",
}


def label_table(run: Run, tables: InputTables, stage: Stage) -> Table:
    """The table that the command was given, or else the run's own."""
    return tables.table(stage) or tables.own(default_labels(run))


def _report_unused(rows: pd.DataFrame, labels: Labels) -> None:
    for name, note in _NOTES.items():
        if labels.counts[name]:
            say(f"classify: {labels.counts[name]:,} {note}")
    if lost := sorted(set(rows.label) - set(labels.classes)):
        say(f"classify: no patch is labelled {', '.join(lost)}, so it cannot be predicted")


def _classify(run: Run, tables: InputTables, choices: Choices, redo: bool) -> Metrics:
    stage, layout = Stage(run, "classify", choices), run.store.layout
    settings, table = stage.settings(ClassifySettings), label_table(run, tables, stage)
    on_page, page_file = page_fingerprint(run), run.path / PAGE_LABELS
    if not tables.table(stage):
        say(f"classify: using {table.path}")
    elif on_page and table.path.resolve() != page_file.resolve():
        say(f"classify: using {table.path} and not the labels made on the page, which are in {page_file}")
    rows = read_labels(table, layout, tables.hole)
    labels, record = match_labels(rows, layout, table.path), {"settings": settings.values()}
    if (
        stage.is_current(run.require("pretrain")["key"], run.store.fingerprint, record, rows.to_csv(index=False))
        and not redo
    ):
        finetuned = "; the fine-tuned result stands, unless you add --redo" if run.record("finetune") else ""
        say(f"classify: up to date{finetuned}")
        metrics = read_metrics(run)
    else:
        _report_unused(rows, labels)
        classifier, predictions = Classifier.fit_predict(read_embeddings(run), layout, labels, settings)
        metrics = classifier.metrics | provenance(settings_so_far(run, "pretrain") | {"classify": settings.values()})

        def write(folder: Path) -> None:
            classifier.save(folder / MODEL)
            write_predictions(folder, layout, predictions, metrics)

        invalidate(run, "classify")  # before the kept labels change, which no earlier result would match
        run.keep(KEPT_LABELS, table_text(rows))
        stage.commit(write, **record)
        say(f"classify: {summary(metrics)}")
    run.keep(KEPT_LABELS, table_text(rows))
    mark_seen(run, on_page)
    stage.remember()
    return metrics


def classify_stage(run: Run, tables: InputTables, choices: Choices, redo: bool = False) -> Metrics:
    """Fit the classifier and predict every patch, unless that is current. Returns the metrics."""
    embed(run)
    return run.on_first(lambda: _classify(run, tables, choices, redo))


def labels_so_far(run: Run, tables: InputTables, least_classes: int) -> Labels | None:
    """The labels that the command was given, or else the run's own, if it has any."""
    stage, layout = Stage(run, "classify"), run.store.layout
    if not (tables.table(stage) or saved_labels(run)):
        return None
    table = label_table(run, tables, stage)
    return match_labels(read_labels(table, layout, tables.hole), layout, table.path, least_classes)
