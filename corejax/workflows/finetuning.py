"""`corejax finetune`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from corejax import hardware
from corejax.classifier.evidence import Evidence
from corejax.classifier.metrics import macro_f1, score
from corejax.classifier.model import fit_model
from corejax.data.files import PathLike, fingerprint, read_json
from corejax.data.labels import Labels
from corejax.data.splits import Blocks, scorable
from corejax.errors import CorejaxError
from corejax.models.network import Network, Variables
from corejax.progress import say
from corejax.settings import RESNETS, ClassifySettings, FinetuneSettings
from corejax.training import checkpoints, loop
from corejax.training.supervised import classes_of, predict_classes, train_on_classes, with_class_head
from corejax.training.trained import Trained
from corejax.workflows.classifying import load_labels
from corejax.workflows.defaults import following_device
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import Run, writing
from corejax.workflows.predictions import OUTPUTS, Predictions, summary
from corejax.workflows.saved_labels import KEPT_LABELS, check_labels_seen
from corejax.workflows.starts import start_arch, start_fingerprint, starting_variables

_FOLDS = 3  # one of them is held out


def resolved_init(settings: FinetuneSettings, arch: str) -> str:
    """The weights to start from, in a run whose encoder is an `arch`."""
    if settings.init == "pretrained" and arch not in RESNETS:
        raise CorejaxError(f"--init pretrained: the run's {arch} is no ResNet to go on from; leave --init out")
    return settings.init or ("pretrained" if arch in RESNETS and not settings.supervised else "imagenet")


def starting_point(
    run: Run, pretraining: dict[str, Any], classes: int, settings: FinetuneSettings
) -> tuple[Network, Variables]:
    """The network to fine-tune and its first variables, given the record of a pretraining."""
    if (init := resolved_init(settings, pretraining["settings"]["arch"])) == "pretrained":
        return with_class_head(Trained.load(run.inside(pretraining["folder"]) / "weights"), classes, settings)
    if start_arch(init) not in (None, *RESNETS):
        raise CorejaxError(f"--init {init} holds no ResNet to go on from; give a run that does")
    network = Network(start_arch(init) or "resnet18", settings.input_side(run.store().patch_px), head=(classes,))
    return network, starting_variables(network, init, settings.seed)


def _held_out_split(labels: Labels, blocks: Blocks, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the labels to train on and to score, and the ids of all patches clear of the scored blocks."""
    folds = blocks.folds(labels.patch_ids, labels.class_ids, seed, _FOLDS)
    training, held_out = max(
        folds, key=lambda fold: len(np.unique(labels.class_ids[scorable(labels.class_ids, *fold)]))
    )
    clear = blocks.clear_of(blocks.ids[labels.patch_ids[held_out]], np.arange(len(blocks.ids)))
    return training, scorable(labels.class_ids, training, held_out), np.flatnonzero(clear)


def _train_and_score(
    run: Run, folder: Path, settings: FinetuneSettings, most_steps: int
) -> tuple[Trained, dict[str, Any]]:
    """Train once without the held-out blocks, for the score, and once more with everything."""
    store, classify = run.store(), ClassifySettings(**run.require("classify")["settings"])
    labels, blocks = load_labels(run.path / KEPT_LABELS, store.layout)[1], Blocks.cut(store.layout, classify.block_m)
    start = starting_point(run, run.require("pretrain"), len(labels.classes), settings)
    evidence = Evidence.of_embeddings(current_embeddings(run), store.layout)

    def trained(name: str, known: Labels, patch_ids: np.ndarray) -> tuple[Trained, np.ndarray]:
        pseudo_labels = fit_model(evidence, known, blocks, classify).predict(evidence)[0]
        if not checkpoints.exists(folder / name):
            ids, classes = (
                (known.patch_ids, known.class_ids) if settings.supervised else (patch_ids, pseudo_labels[patch_ids])
            )
            model = train_on_classes(
                *start, store.patches, ids, classes, settings, folder / f"{name}-checkpoints", most_steps
            )
            model.save(folder / name)
        loop.discard(folder / f"{name}-checkpoints")
        return Trained.load(folder / name), pseudo_labels

    training, scored, clear = _held_out_split(labels, blocks, classify.seed)
    held_out, predicted, svm_f1 = labels.subset(scored), np.empty(0, int), None
    if len(set(held_out.class_ids)) < 2:
        held_out = labels.subset(scored & False)
    else:
        say("finetune: training without the held-out blocks, for the score")
        model, pseudo_labels = trained("scoring", labels.subset(training), clear)
        predicted = classes_of(model, store.patches, held_out.patch_ids)
        svm_f1 = macro_f1(held_out.class_ids, pseudo_labels[held_out.patch_ids])
    metrics = score(held_out.class_ids, predicted, blocks.ids[held_out.patch_ids], labels.classes) | {
        "model": "ResNet trained on the labels" if settings.supervised else "ResNet fine-tuned on the SVM's classes",
        "svm_macro_f1": svm_f1,
        "split": blocks.describe() | {"folds": 1},
        "labels": labels.describe(),
    }
    say("finetune: training on all blocks")
    return trained("weights", labels, np.arange(len(store)))[0], metrics


def finetune(folder: PathLike, **options: Any) -> dict[str, Any]:
    """Train a ResNet on the SVM's class for every patch, and write its predictions. Returns the metrics.

    The score comes from a first training in which a third of the labelled blocks reach neither the SVM nor the
    network. `svm_macro_f1` is the SVM's score on those same blocks.

    Args:
        folder: a run that has been through `classify`.
        options: fields of `corejax.settings.FinetuneSettings`.
    """
    settings = FinetuneSettings.build(**options)
    hardware.prepare()
    with writing(folder) as run:
        if run.recall("predicts"):
            raise CorejaxError(f"{folder} holds predictions, not labels; fine-tune the run that was trained")
        init = resolved_init(settings, run.require("pretrain")["settings"]["arch"])
        check_labels_seen(run)
        fixed = {"batch_size": settings.batch_size} if settings.supervised else {}  # few labels fill no larger one
        settings, most_steps = following_device(run, settings, options | fixed)
        record = {"settings": dataclasses.asdict(settings)}
        start = init if init == "pretrained" else start_fingerprint(init)
        key = fingerprint(run.require("classify")["key"], record["settings"] | {"init": start})
        if run.is_current("finetune", key):
            say("finetune: up to date")
            return read_json(run.path / "metrics.json")
        name = f"finetuned/{key}"
        model, metrics = _train_and_score(run, run.path / name, settings, most_steps)
        predictions = Predictions(*predict_classes(model, run.store().patches), metrics)
        with run.redoing("finetune", key, OUTPUTS, folder=name, **record):
            predictions.save(run)
    beside = "" if metrics["svm_macro_f1"] is None else f" (the SVM on the same blocks: {metrics['svm_macro_f1']:.3f})"
    say(f"finetune: {summary(metrics)}{beside}")
    return metrics
