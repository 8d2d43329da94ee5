"""`corejax report`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.measuring import curves_on_core, kept_files
from corejax.app.pages.core import Downhole, Results, core_page
from corejax.app.results import predictions_key, read_history, read_predictions, settings_so_far
from corejax.app.runner import Stage
from corejax.app.stages.log import log_stage, review_of
from corejax.app.viewer.content import colours_of
from corejax.data.layout import CoreLayout
from corejax.errors import CorejaxError
from corejax.io.files import read_json, write_text
from corejax.progress import say

_PAGE = "report.html"
_TRAININGS = {"pretrain": "Pretraining", "finetune": "Fine-tuning"}
_VERSION = 2  # of the page: one of an earlier version is not current


def _report(run: Run) -> None:
    (predictions, metrics), layout, stage = read_predictions(run), run.store.layout, Stage(run, "report")
    logs = log_stage(run, InputTables({}, None), Choices(), is_quiet=True) if isinstance(layout, CoreLayout) else None
    record, downhole = LabelRecord(run), None
    colours = colours_of(predictions.classes, record.state.colour_ids)
    measured = [run.manifest["checksums"][copy] for copy in kept_files(run)]
    if stage.is_current(predictions_key(run), run.record("log"), colours, measured, _VERSION):
        say(f"report: {run.path / _PAGE} is up to date")
        return
    if logs and isinstance(layout, CoreLayout):
        group_scores = read_json(run.path / "groups.json") if logs.group_logs else None
        downhole = Downhole(logs, review_of(record, layout, predictions), curves_on_core(run), group_scores)
    label_ids = record.labels.by_patch(len(run.store), predictions.classes)
    page = core_page(
        run.store,
        Results(predictions, metrics, colours, label_ids, len(record.clustered_patches())),
        downhole,
        unit=run.depth_unit,
        histories={title: read_history(run.weights(name)) for name, title in _TRAININGS.items() if run.record(name)},
        settings=settings_so_far(run, "pretrain", "classify", "finetune", "log"),
    )
    stage.commit(lambda folder: write_text(folder / _PAGE, page))
    say(f"report: wrote {run.path / _PAGE}")


def report_stage(run: Run) -> Path:
    """Write the page, and first the logs, unless they are current. Returns the page's path."""
    run.on_first(lambda: _report(run))
    return run.path / _PAGE


@contextlib.contextmanager
def keeping_report(run: Run) -> Iterator[None]:
    """If the block discards the run's page, write it again, or else say what stands in the way."""
    had_page = run.record("report")
    yield
    if had_page and not run.record("report"):
        try:
            report_stage(run)
        except CorejaxError as error:
            say(f"report: not written again: {error}")
