"""`corejax predict`."""

import dataclasses
import shutil
from pathlib import Path

from corejax import hardware
from corejax.classifier.fitting import Classifier
from corejax.data.files import PathLike, fingerprint
from corejax.data.store import Store
from corejax.data.tables import ColumnChoices
from corejax.errors import CorejaxError
from corejax.progress import say
from corejax.training import checkpoints
from corejax.training.supervised import predict_classes
from corejax.training.trained import Trained
from corejax.workflows.classifying import MODEL
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import Run, writing
from corejax.workflows.ingesting import ingest
from corejax.workflows.logs import log
from corejax.workflows.predictions import OUTPUTS, Predictions, predictions_key
from corejax.workflows.reporting import report


def _copy_weights(source: Run, run: Run, folder: str) -> None:
    target = run.inside(folder) / "weights"
    if not checkpoints.exists(target):
        partial = target.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(source.inside(folder) / "weights", partial)
        partial.rename(target)


def predict(folder: PathLike, sections: PathLike, out: PathLike, *, columns: ColumnChoices = None) -> Path:
    """Classify new sections with a trained run, and write their predictions, log and report. Returns the report.

    Args:
        folder: a run that has been through `classify` or `finetune`. It is only read.
        sections: the new SECTIONS table. It is cut into patches of the run's size.
        out: the folder to write.
        columns: which heading is meant, as in {"top": "Top Depth [m]"}.
    """
    hardware.prepare()
    source = Run(folder)
    metrics, encoder = Predictions.load(source).metrics, source.require("pretrain")
    if metrics.get("scored_on_training_run"):
        raise CorejaxError(f"{folder} holds predictions, not a model; give the run that was trained")
    with writing(out, create=True) as run:
        if (run.path / "store" / "store.json").exists() and not run.recall("predicts"):
            raise CorejaxError(f"{out} is a run with its own training; give --out a new folder")

        def check_kind(store: Store) -> None:
            if type(store.layout) is not type(source.store().layout):
                raise CorejaxError(f"one of {folder} and {sections} is core and the other located images")

        run.remember("predicts", True)
        store = ingest(sections, out, columns=columns, check=check_kind, **dataclasses.asdict(source.store().settings))
        run, key = Run(out), fingerprint(predictions_key(source), store.fingerprint)
        if run.is_current("classify", key):
            say("predict: up to date")
            return report(out)
        _copy_weights(source, run, encoder["folder"])
        with run.redoing("pretrain", **encoder):
            pass
        if finetuned := source.stage("finetune"):
            result = predict_classes(Trained.load(source.inside(finetuned["folder"]) / "weights"), store.patches)
        else:
            classifier = Classifier.load(source.path / MODEL)
            result = classifier.predict(classifier.evidence(current_embeddings(run), store.layout))
        with run.redoing("classify", key, OUTPUTS, settings=source.require("classify")["settings"]):
            Predictions(*result, metrics | {"scored_on_training_run": True}).save(run)
        if logged := source.stage("log"):
            log(out, groups=logged["groups"], **logged["settings"])
        return report(out)
