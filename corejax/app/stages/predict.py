"""`corejax predict`."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from corejax import hardware, hosts
from corejax.app.choices import Choices
from corejax.app.folder import Run, writing
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.results import (
    Metrics,
    predictions_key,
    read_predictions,
    refuse_clusters,
    say_unfamiliar,
    set_depth_unit,
    write_predictions,
)
from corejax.app.runner import Stage
from corejax.app.source_run import has_source, keep_source
from corejax.app.stages.classify import MODEL, MODEL_VERSION, classify_stage, has_present_model
from corejax.app.stages.embed import discard_embeddings, embed, embedded_count, read_embeddings
from corejax.app.stages.ingest import ingest_stage
from corejax.app.stages.report import report_stage
from corejax.classifier.adaptation import LabelledCore, Scanning, find_scannings
from corejax.classifier.calibration import Calibration
from corejax.classifier.classifier import Classifier
from corejax.classifier.model import subsample
from corejax.classifier.predictions import Predictions
from corejax.classifier.source_labels import SourceLabels
from corejax.core.groups import resolve_groups
from corejax.core.label_history import LabelState
from corejax.data.labels import Labels
from corejax.data.store import Store
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, replacing_folder
from corejax.progress import say
from corejax.settings.core import ClassifySettings, IngestSettings, LogSettings
from corejax.training import checkpoints
from corejax.training.finetuning import predict_logits
from corejax.training.trained import Trained

_SOURCE_LABELS = 500  # more would drown a new hole's first few
_MOST_SCANNINGS = 4  # that they are shared among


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


def _log_options(source: Run, classes: list[str]) -> dict[str, Any]:
    """Those of the source's log, but for its expert."""
    theirs = source.manifest["options"].get("log", {})
    options = {name: theirs[name] for name in LogSettings.names() if name in theirs}
    try:
        groups = resolve_groups(theirs.get("groups"), classes, "expert" in theirs)
    except CorejaxError as error:
        raise CorejaxError(f"{error}. {source.path} remembers that group; mend it there with `corejax log`") from None
    return options | ({"groups": groups} if groups else {})


def _inherit_log_options(run: Run, inherited: dict[str, Any]) -> None:
    """Take over each option of the source's log that has changed since the last prediction. The run keeps its own."""
    before, options = run.recall("inherited") or {}, run.manifest["options"].setdefault("log", {})
    for name in before | inherited:
        if name not in inherited:
            options.pop(name, None)
        elif inherited[name] != before.get(name):
            options[name] = inherited[name]
    run.remember("inherited", inherited)


def _classifier_of(source: Run, labels: Labels) -> Classifier:
    """A run that an earlier release classified is fitted again, in memory."""
    if has_present_model(source):
        return Classifier.load(source.intact(MODEL, "run `corejax classify` on it again"))
    settings = ClassifySettings(**source.require("classify")["settings"])
    return Classifier.fit(read_embeddings(source), source.store.layout, labels, settings)


def _source_labels(
    record: LabelRecord, scannings: list[Scanning | None], embed_patches: Callable[[np.ndarray], np.ndarray]
) -> SourceLabels:
    """Some of a run's labels, as they would look under each way that the new core was scanned; and its own source's."""
    labels = subsample(record.labels, _SOURCE_LABELS // len(scannings), seed=0)
    names, ids = np.array(labels.classes)[labels.class_ids], labels.patch_ids
    parts = [
        SourceLabels(embed_patches(scanning.apply(record.store.patches[ids])), names)
        if scanning
        else SourceLabels(read_embeddings(record.run)[ids], names)
        for scanning in scannings
    ]
    return SourceLabels(*map(np.concatenate, zip(*parts, *filter(None, [record.source()]), strict=True)))


def _take_source(run: Run, labels: SourceLabels, theirs: LabelState) -> None:
    before = LabelRecord(run).state.source_names
    keep_source(run, labels, {name: theirs.colour_ids[name] for name in labels.classes})
    if (record := LabelRecord(run)).changes:
        with record.editing():
            record.follow_source(before, theirs.renamed)


def _predict(source: Run, run: Run, metrics: Metrics, arch: nn.Module | None) -> tuple[Predictions, dict[str, str]]:
    """The new core's classes, and how each hole's scans differ if the classifier was adapted to them."""
    if embedded_count(source.weights("pretrain").parent, source.store) < len(source.store):
        raise CorejaxError(
            f"the embeddings of {source.path} are missing or damaged; run `corejax classify` on it again"
        )
    embed(run, arch=arch)
    labels, holes = (record := LabelRecord(source)).require_classes(2), run.store.layout.holes
    classifier = _classifier_of(source, labels)
    load_encoder = functools.cache(lambda: Trained.load(run.weights("pretrain"), arch))

    def embed_patches(patches: np.ndarray) -> np.ndarray:
        return load_encoder().embed(patches)

    labelled = LabelledCore.sample(source.store, read_embeddings(source), labels, classifier.reference.block_m)
    predictions, found = find_scannings(classifier, labelled, embed_patches, run.store, read_embeddings(run))
    adapted = {hole: scanning.describe() for hole, scanning in found.items()}
    scannings: list[Scanning | None] = list({str(scanning): scanning for scanning in found.values()}.values())
    scannings += [None] * (len(found) < (1 if holes is None else holes.nunique()))
    kept = _source_labels(record, scannings[-_MOST_SCANNINGS:], embed_patches)
    run.on_first(lambda: _take_source(run, kept, record.state))
    if finetuned := source.record("finetune"):
        logits = predict_logits(Trained.load(source.weights("finetune")), run.store.patches)
        by_network = Calibration.of_record(finetuned.get("calibration"), metrics).predictions(
            metrics["classes"], logits
        )
        is_adapted = np.full(len(logits), bool(adapted)) if holes is None else holes.isin(adapted).to_numpy()
        predictions = predictions.where(is_adapted, by_network.lowered(np.asarray(predictions.familiarity)))
    for hole, difference in adapted.items():
        say(f"predict: beside the labelled scans, {hole} has {difference}; the classifier was adapted to that")
    say_unfamiliar("predict", predictions)
    return predictions, adapted


def _update_predictions(source: Run, run: Run, metrics: Metrics, arch: nn.Module | None) -> None:
    """Predict, unless that is current. If the new core has labels of its own, it is classified with both runs'."""
    stage, has_labels = Stage(run, "classify"), hosts.on_first(lambda: bool(LabelRecord(run).changes))
    is_current = stage.is_current(
        hosts.on_first(lambda: predictions_key(source)), run.shared_store().fingerprint, MODEL_VERSION
    )
    is_current = run.recall("predicted from") == stage.key if has_labels else is_current
    if is_current and hosts.on_first(lambda: has_source(run)):
        say("predict: up to date")
    else:
        predictions, adapted = _predict(source, run, metrics, arch)
        metrics |= {"scored_on_training_run": True, "adapted": adapted}
        stage.commit(
            lambda folder: write_predictions(folder, run, predictions, metrics),
            settings=source.require("classify")["settings"],
        )
        run.remember("predicted from", stage.key)
    if has_labels:
        classify_stage(run, InputTables({}, None), Choices())


def predict_stage(source: Run, out: PathLike, tables: InputTables, arch: nn.Module | None) -> Path:
    """Ingest new sections into `out`, and classify them with the source's model. Returns the report's path."""
    hardware.prepare()
    metrics = hosts.on_first(lambda: read_predictions(source)[1])
    if metrics.get("scored_on_training_run"):
        raise CorejaxError(f"{source.path} holds predictions, not a model; give the run that was trained")
    if metrics.get("source_labels") and not metrics["labels"]["patches"]:
        raise CorejaxError(f"{source.path} has no labels of its own; give the run that was trained")
    refuse_clusters(source, metrics)
    log_options = _log_options(source, metrics["classes"])

    def check_kind(store: Store, _: LabelRecord) -> None:
        if type(store.layout) is not type(source.store.layout):
            raise CorejaxError(
                f"one of {source.path} and {tables.paths['ingest']} is core and the other located images"
            )

    with writing(out, create=True) as run:
        if hosts.on_first((run.path / "store" / "store.json").exists) and not run.recall("predicts"):
            raise CorejaxError(f"{out} is a run with its own training; give `out` a new folder")
        run.remember("predicts", True)
        cut = hosts.on_first(lambda: source.store.settings.as_options())
        ingest_stage(run, tables, Choices(cut, frozenset(IngestSettings.names())), drop=True, check=check_kind)
        set_depth_unit(run, source.depth_unit)
        _take_encoder(source, run)
        _update_predictions(source, run, metrics, arch)
        _inherit_log_options(run, log_options)
        return report_stage(run)
