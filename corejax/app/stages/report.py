"""`corejax report`."""

from pathlib import Path

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.pages.core import core_page
from corejax.app.results import predictions_key, read_history, read_predictions, settings_so_far
from corejax.app.runner import Stage
from corejax.app.stages.log import log_stage
from corejax.data.layout import CoreLayout
from corejax.io.files import read_json, write_text
from corejax.progress import say

_PAGE = "report.html"
_TRAININGS = {"pretrain": "Pretraining", "finetune": "Fine-tuning"}


def _report(run: Run) -> None:
    predictions, metrics = read_predictions(run)
    is_core, stage = isinstance(run.store.layout, CoreLayout), Stage(run, "report")
    logs = log_stage(run, InputTables({}, None), Choices(), is_quiet=True) if is_core else None
    if stage.is_current(predictions_key(run), run.record("log")):
        say(f"report: {run.path / _PAGE} is up to date")
        return
    page = core_page(
        run.store,
        predictions,
        metrics,
        logs=logs,
        unit=run.depth_unit,
        group_scores=read_json(run.path / "groups.json") if logs and logs.group_logs else None,
        histories={title: read_history(run.weights(name)) for name, title in _TRAININGS.items() if run.record(name)},
        settings=settings_so_far(run, "pretrain", "classify", "finetune", "log"),
    )
    stage.commit(lambda folder: write_text(folder / _PAGE, page))
    say(f"report: wrote {run.path / _PAGE}")


def report_stage(run: Run) -> Path:
    """Write the page, and first the logs, unless they are current. Returns the page's path."""
    run.on_first(lambda: _report(run))
    return run.path / _PAGE
