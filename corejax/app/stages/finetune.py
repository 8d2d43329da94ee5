"""`corejax finetune`."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from corejax import hardware, hosts
from corejax.app.choices import Choices
from corejax.app.current_labels import check_labels_seen
from corejax.app.device_defaults import following_device
from corejax.app.folder import Run
from corejax.app.initial_weights import init_fingerprint, init_network
from corejax.app.label_record import LabelRecord
from corejax.app.provenance import provenance
from corejax.app.results import (
    Metrics,
    read_familiarity,
    read_metrics,
    refuse_clusters,
    settings_so_far,
    summary,
    write_predictions,
)
from corejax.app.runner import Stage
from corejax.app.stages.embed import embed, read_embeddings
from corejax.app.watching import Watchers
from corejax.classifier.calibration import Calibration, margins_of
from corejax.classifier.features import PatchFeatures
from corejax.classifier.metrics import macro_f1, score
from corejax.classifier.model import fit_model
from corejax.classifier.predictions import Predictions
from corejax.classifier.pseudo_labels import scoring_split
from corejax.data.labels import Labels
from corejax.data.splits import Blocks
from corejax.errors import CorejaxError
from corejax.progress import say
from corejax.settings.base import RESNETS
from corejax.settings.core import ClassifySettings
from corejax.settings.training import FinetuneSettings
from corejax.training import checkpoints
from corejax.training.finetuning import logits_at, predict_logits, resnet_classifier, train_on_classes, with_class_head
from corejax.training.trained import Trained, load_or_train


def _resolved_init(settings: FinetuneSettings, arch: str) -> str:
    """The weights to start from, in a run whose encoder is an `arch`."""
    if settings.init == "pretrained" and arch not in RESNETS:
        raise CorejaxError(f"`init` pretrained: the run's {arch} is no ResNet to go on from; leave `init` out")
    return settings.init or ("pretrained" if arch in RESNETS and not settings.supervised else "imagenet")


def _targets(run: Run, supervised: bool) -> dict[str, Any]:
    """The patches and classes of both trainings, and what the first is scored on."""
    layout, settings = run.store.layout, ClassifySettings(**run.require("classify")["settings"])
    labels, blocks = LabelRecord(run).require_classes(2), Blocks.cut(layout, settings.block_m)
    features = PatchFeatures.of_embeddings(read_embeddings(run), layout)

    def pseudo_labels(known: Labels) -> np.ndarray:
        return fit_model(features, known, settings).predict(features)[0]

    known, scored, clear = scoring_split(labels, blocks, settings.seed)
    by_svm = pseudo_labels(labels)
    targets: dict[str, Any] = {
        "labels": (labels.patch_ids, labels.class_ids),
        "abundance": np.bincount(by_svm, minlength=len(labels.classes)) + 1,
        "classes": labels.classes,
        "weights": (labels.patch_ids, labels.class_ids) if supervised else (np.arange(len(run.store)), by_svm),
        "held_out": (scored.patch_ids, scored.class_ids, blocks.ids[scored.patch_ids]),
        "metrics": {"svm_macro_f1": None, "split": blocks.describe() | {"folds": 1}, "labels": labels.describe()},
    }
    if len(scored.patch_ids):
        by_svm = pseudo_labels(known)
        targets["scoring"] = (known.patch_ids, known.class_ids) if supervised else (clear, by_svm[clear])
        targets["metrics"]["svm_macro_f1"] = macro_f1(scored.class_ids, by_svm[scored.patch_ids])
    return targets


def _train_and_score(
    run: Run, folder: Path, init: str, settings: FinetuneSettings, most_steps: int, watchers: Watchers
) -> tuple[Predictions, Metrics, Calibration]:
    """Train once without the held-out blocks, for the score, and once more with everything.

    Returns the second network's class for every patch, and the first one's scores and calibration.
    """
    store, targets = run.store, hosts.on_first(lambda: _targets(run, settings.supervised))
    if init == "pretrained":
        start = with_class_head(Trained.load(run.weights("pretrain")), len(targets["classes"]), settings)
    else:
        start = resnet_classifier(init_network(init) or init, store.patch_px, len(targets["classes"]), settings)

    def train(name: str, checkpoint_folder: Path) -> Trained:
        patch_ids, class_ids = map(np.asarray, targets[name])
        with watchers.of(f"finetune-{folder.name}-{name}") as callback:
            return train_on_classes(
                start, store.patches, patch_ids, class_ids, settings, folder=checkpoint_folder, callback=callback,
                most_steps=most_steps,
            )  # fmt: skip

    def trained(name: str) -> Trained:
        return load_or_train(folder / name, folder / f"{name}-checkpoints", functools.partial(train, name))

    patch_ids, true_ids, block_ids = (np.asarray(ids, int) for ids in targets["held_out"])
    logits = np.empty((0, len(targets["classes"])))
    if "scoring" in targets:
        say("finetune: training without the held-out blocks, for the score")
        logits = logits_at(trained("scoring"), store.patches, patch_ids)
    model = "ResNet trained on the labels" if settings.supervised else "ResNet fine-tuned on the SVM's classes"
    say("finetune: training on all blocks")
    metrics = score(true_ids, logits.argmax(1), block_ids, targets["classes"]) | {"model": model} | targets["metrics"]
    abundance, final = np.asarray(targets["abundance"]), predict_logits(trained("weights"), store.patches)
    calibration = Calibration.fit(margins_of(logits), logits.argmax(1), true_ids, block_ids, abundance)
    labelled_ids, class_ids = map(np.asarray, targets["labels"])
    calibration = calibration.within_precision(final[labelled_ids].argmax(1), class_ids, abundance)
    held_out_ids = np.full(len(store), -1, np.int8)
    held_out_ids[patch_ids] = logits.argmax(1)
    predictions = dataclasses.replace(calibration.predictions(metrics["classes"], final), held_out_ids=held_out_ids)
    return predictions, metrics, calibration


def finetune_stage(run: Run, choices: Choices, watchers: Watchers) -> Metrics:
    """Fine-tune and predict every patch, unless that is current. Returns the metrics."""
    hardware.prepare()
    if run.recall("predicts"):
        raise CorejaxError(f"{run.path} holds predictions from another run; fine-tune the run that was trained")
    stage = Stage(run, "finetune", choices)
    settings = stage.settings(FinetuneSettings)
    init = _resolved_init(settings, run.require("pretrain")["settings"]["arch"])
    start = init if init == "pretrained" else init_fingerprint(init)
    hosts.on_first(lambda: check_labels_seen(run))
    refuse_clusters(run, hosts.on_first(lambda: read_metrics(run)))
    embed(run)
    has_batch_size = "batch_size" in stage.options or settings.supervised  # a few labels would not fill a larger one
    settings, most_steps = following_device(run, settings, has_batch_size)
    stage.remember()
    is_current = stage.is_current(run.require("classify")["key"], settings.values() | {"init": start})
    if is_current and hosts.on_first(lambda: checkpoints.exists(run.weights("finetune"))):
        checkpoints.load(run.weights("finetune"))  # names it if it is damaged
        say("finetune: up to date")
        return hosts.on_first(lambda: read_metrics(run))
    name = f"finetuned/{stage.key}"
    predictions, metrics, calibration = _train_and_score(run, run.path / name, init, settings, most_steps, watchers)
    metrics |= provenance(settings_so_far(run, "pretrain", "classify") | {"finetune": settings.values()})
    stage.commit(
        lambda folder: write_predictions(folder, run, predictions.lowered(read_familiarity(run)), metrics),
        folder=name,
        settings=settings.values(),
        calibration=[part.tolist() for part in calibration],
    )
    beside = "" if metrics["svm_macro_f1"] is None else f" (the SVM on the same blocks: {metrics['svm_macro_f1']:.3f})"
    say(f"finetune: {summary(metrics)}{beside}")
    return metrics
