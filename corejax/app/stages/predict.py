"""`corejax predict`."""

import shutil
from collections.abc import Callable
from pathlib import Path

import flax.linen as nn

from corejax import hardware, hosts
from corejax.app.choices import Choices
from corejax.app.folder import Run, writing
from corejax.app.input_tables import InputTables
from corejax.app.results import Metrics, predictions_key, read_predictions, write_predictions
from corejax.app.runner import Stage
from corejax.app.stages.classify import MODEL
from corejax.app.stages.embed import discard_embeddings, embed, read_embeddings
from corejax.app.stages.ingest import ingest_stage
from corejax.app.stages.report import report_stage
from corejax.classifier.classifier import Classifier
from corejax.classifier.predictions import Predictions
from corejax.core.groups import resolve_groups
from corejax.data.store import Store
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, replacing_folder
from corejax.progress import say
from corejax.settings.core import IngestSettings, LogSettings
from corejax.training import checkpoints
from corejax.training.finetuning import predict_classes
from corejax.training.trained import Trained


def _take_encoder(source: Run, run: Run) -> None:
    """Give the run a copy of the source's encoder, to embed with and to report on."""
    stage, record = Stage(run, "pretrain"), source.require("pretrain")

    def copy() -> None:
        with replacing_folder(run.inside(record["folder"]) / "weights") as partial:
            shutil.copytree(source.weights("pretrain"), partial, dirs_exist_ok=True, copy_function=shutil.copyfile)

    notes = checkpoints.load(source.weights("pretrain"))[1]  # names it if it is damaged
    hosts.on_first(copy)
    if not stage.is_current(record["key"], notes.get("crc")):
        discard_embeddings(run.inside(record["folder"]))
        stage.commit(**{name: record[name] for name in ("folder", "settings", "recipe")})


def _inherit_log_options(source: Run, run: Run, classes: list[str]) -> None:
    """Take over each option of the source's log that has changed since the last prediction. The run keeps its own."""
    theirs = source.manifest["options"].get("log", {})
    inherited = {name: theirs[name] for name in LogSettings.names() if name in theirs}
    if groups := resolve_groups(theirs.get("groups"), classes, "expert" in theirs):
        inherited["groups"] = groups
    before, options = run.recall("inherited") or {}, run.manifest["options"].setdefault("log", {})
    for name in before | inherited:
        if name not in inherited:
            options.pop(name, None)
        elif inherited[name] != before.get(name):
            options[name] = inherited[name]
    run.remember("inherited", inherited)


def _predicted(source: Run, run: Run, metrics: Metrics, arch: nn.Module | None) -> Callable[[], Predictions]:
    """Do the work that needs the devices. What it returns does the rest, on the first host."""
    if source.record("finetune"):
        result = predict_classes(Trained.load(source.weights("finetune")), run.shared_store().patches)
        return lambda: Predictions(metrics["classes"], *result)
    embed(run, arch=arch)
    model = hosts.on_first(lambda: str(source.intact(MODEL, "run `corejax classify` on it again")))
    return lambda: Classifier.load(model, metrics).predict(read_embeddings(run), run.store.layout)


def predict_stage(source: Run, out: PathLike, tables: InputTables, arch: nn.Module | None) -> Path:
    """Ingest new sections into `out`, and classify them with the source's model. Returns the report's path."""
    hardware.prepare()
    metrics = hosts.on_first(lambda: read_predictions(source)[1])
    if metrics.get("scored_on_training_run"):
        raise CorejaxError(f"{source.path} holds predictions, not a model; give the run that was trained")

    def check_kind(store: Store) -> None:
        if type(store.layout) is not type(source.store.layout):
            raise CorejaxError(
                f"one of {source.path} and {tables.paths['ingest']} is core and the other located images"
            )

    with writing(out, create=True) as run:
        if hosts.on_first((run.path / "store" / "store.json").exists) and not run.recall("predicts"):
            raise CorejaxError(f"{out} is a run with its own training; give `out` a new folder")
        run.remember("predicts", True)
        cut = hosts.on_first(lambda: source.store.settings.as_options())
        ingest_stage(run, tables, Choices(cut, frozenset(IngestSettings.names())), check=check_kind)
        _take_encoder(source, run)
        stage = Stage(run, "classify")
        if stage.is_current(hosts.on_first(lambda: predictions_key(source)), run.shared_store().fingerprint):
            say("predict: up to date")
        else:
            predict, metrics = _predicted(source, run, metrics, arch), metrics | {"scored_on_training_run": True}
            stage.commit(
                lambda folder: write_predictions(folder, run.store.layout, predict(), metrics),
                settings=source.require("classify")["settings"],
            )
        _inherit_log_options(source, run, metrics["classes"])
        return report_stage(run)
