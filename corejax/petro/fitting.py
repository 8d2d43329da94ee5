"""The two ways to fit a classifier to photographs, each scored on groups that it never saw."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corejax import hardware, hosts
from corejax.classifier.calibration import Calibration, margins_of
from corejax.classifier.metrics import macro_f1, score
from corejax.errors import CorejaxError
from corejax.io.files import PathLike
from corejax.models.network import Network, Variables
from corejax.petro.classifier import PhotoClassifier
from corejax.petro.framing import Crops, Frames, frame_size
from corejax.petro.photos import Photos
from corejax.petro.probe import cross_validate_probe, final_layer, photo_features
from corejax.petro.slides import slide_logits
from corejax.petro.splits import group_folds, held_out_splits
from corejax.petro.transfer import HIDDEN_UNITS, channel_statistics, logits_of, train_on_photos
from corejax.settings import PetroSettings
from corejax.training.callbacks import Callback
from corejax.training.trained import Trained, initial_variables, load_or_train


@dataclass(frozen=True)
class Fitted:
    """A classifier, and the logits that were held out."""

    classifier: PhotoClassifier
    start: Variables  # before training
    scored_ids: np.ndarray
    logits: np.ndarray  # [scored, classes]
    split: dict[str, Any]


def _calibration(photos: Photos, ids: np.ndarray, logits: np.ndarray) -> Calibration:
    true, groups = photos.class_ids[ids], photos.group_ids[ids]
    return Calibration.fit(margins_of(logits), logits.argmax(1), true, groups, np.bincount(photos.class_ids))


def _fit_features(photos: Photos, settings: PetroSettings, init: PathLike | Trained) -> Fitted:
    """A linear layer on a frozen encoder's features."""
    features, classes = photo_features(photos, settings, init), len(photos.classes)
    probe = hosts.on_first(lambda: cross_validate_probe(features, photos, settings.seed))
    kernel, bias = (
        np.array(x, np.float32) for x in hosts.on_first(lambda: final_layer(features, photos, settings.seed))
    )
    start = features.encoder.variables
    variables = start | {"params": start["params"] | {"probe": {"kernel": kernel, "bias": bias}}}
    trained = Trained(features.encoder.network.clone(probe=classes), variables, probe["curve"])
    scored, logits = np.array(probe["scored"], int), np.reshape(probe["logits"], (-1, classes))
    calibration = _calibration(photos, scored, logits)
    classifier = PhotoClassifier(trained, photos.classes, features.frame, settings, calibration)
    return Fitted(classifier, start, scored, logits, {"folds": probe["folds"]})


def _fit_all_layers(
    photos: Photos,
    settings: PetroSettings,
    init: PathLike | Trained,
    folder: Path,
    callback: Callback | None,
) -> Fitted:
    """The paper's training. A fifth of the groups test it, unless a test set is given; a fifth of the rest validate."""
    tests = held_out_splits(photos, settings.seed)
    if not (tests and (validations := group_folds(photos, tests[0][0], settings.seed))):
        raise CorejaxError(
            "too few slides to set some aside for validation and a test;"
            " give three or more of a class, or use the default recipe"
        )
    frames = Frames(photos.sources, frame_size(settings, photos.aspect), settings.colour_balance)
    crop_px = settings.input_px if settings.five_crop else None
    training, validation, test = (Crops(frames, ids, crop_px) for ids in (*validations[0], tests[0][1]))
    mean, std = channel_statistics(frames, training.ids)
    network = Network(settings.arch, settings.input_px, head=(HIDDEN_UNITS, len(photos.classes)), mean=mean, std=std)
    start = initial_variables(network, init, settings.seed)
    train = functools.partial(
        train_on_photos, network, start, training, validation, photos.class_ids, settings, callback=callback
    )
    trained = load_or_train(folder / "weights", folder / "checkpoints", train)
    best = min(trained.history, key=lambda row: row["validation_loss"])
    split = {"folds": 1, "training": len(training.ids), "validation": len(validation.ids), "best_epoch": best["epoch"]}
    logits = logits_of(network, trained.variables, test, "test")
    classifier = PhotoClassifier(trained, photos.classes, frames.size, settings, _calibration(photos, test.ids, logits))
    return Fitted(classifier, start, test.ids, logits, split)


def fit_photos(
    photos: Photos,
    settings: PetroSettings,
    folder: PathLike,
    *,
    init: Trained | None = None,
    callback: Callback | None = None,
) -> Fitted:
    """Fit and score a classifier.

    Args:
        photos: from `find_photos`.
        settings: the method and the encoder.
        folder: for checkpoints, and then the network, in `weights`. Give each training a folder of its own.
        init: a network to start from, in place of `settings.init`.
        callback: as in `corejax.training.train`.
    """
    hardware.prepare()
    if settings.method == "finetune":
        return _fit_all_layers(photos, settings, init or settings.init, Path(folder), callback)
    fitted = _fit_features(photos, settings, init or settings.init)
    fitted.classifier.trained.save(Path(folder, "weights"))
    return fitted


def photo_metrics(photos: Photos, fitted: Fitted) -> dict[str, Any]:
    """The held-out scores, as in `metrics.json`."""
    true, groups = photos.class_ids[fitted.scored_ids], photos.group_ids[fitted.scored_ids]
    metrics, notes = score(true, fitted.logits.argmax(1), groups, photos.classes), list(photos.notes)
    if photos.ungrouped:
        notes.append(
            f"No slide is known for {photos.ungrouped:,} of the {len(photos.names):,} images. If photographs of one"
            " slide lie on both sides of the split, the score is too high. Give a group column, a folder for each"
            " slide, or a group pattern."
        )
    if len(true) and not photos.ungrouped:
        verdicts = slide_logits(fitted.logits, groups).idxmax(axis=1)[groups].to_numpy()
        metrics["macro_f1_pooled_by_group"] = macro_f1(true, verdicts)
        metrics["accuracy_pooled_by_group"] = float(np.mean(true == verdicts))
    held_out = "single images" if photos.ungrouped == len(photos.names) else "whole groups"
    held_out = "the given test set" if photos.is_test.any() else held_out
    split = {
        "held_out": held_out,
        "images": len(photos.names),
        "groups": int(photos.group_ids.max()) + 1,
        **fitted.split,
    }
    return metrics | {"split": split, "notes": notes}
