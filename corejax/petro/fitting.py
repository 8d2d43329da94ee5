"""The two ways to fit a classifier to photographs, each scored on groups that it never saw."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corejax import hardware, hosts
from corejax.classifier.calibration import Calibration, margins_of
from corejax.classifier.linear import fit_linear
from corejax.classifier.metrics import macro_f1, score
from corejax.errors import CorejaxError
from corejax.io.files import PathLike
from corejax.models.architectures import architecture_of
from corejax.models.network import Network, Variables
from corejax.petro.classifier import PhotoClassifier
from corejax.petro.framing import Crops, Frames
from corejax.petro.photos import Photos
from corejax.petro.splits import group_folds, held_out_splits, some_groups
from corejax.petro.transfer import HIDDEN_UNITS, channel_statistics, logits_of, train_on_photos
from corejax.settings import PetroSettings
from corejax.training import inference
from corejax.training.callbacks import Callback
from corejax.training.trained import Trained, initial_variables, load_or_train

_PAPER_FRAME = (646 / 224, 484 / 224)  # in crop widths
_LONGEST_ASPECT = 2.0


@dataclass(frozen=True)
class Fitted:
    """A classifier, and the logits that were held out."""

    classifier: PhotoClassifier
    start: Variables  # before training
    scored_ids: np.ndarray
    logits: np.ndarray  # [scored, classes]
    split: dict[str, Any]


def frame_size(settings: PetroSettings, aspect: float) -> tuple[int, int]:
    """The width and height that every photograph is brought to."""
    px = settings.input_px
    if settings.five_crop:
        return round(px * _PAPER_FRAME[0]), round(px * _PAPER_FRAME[1])
    return round(px * min(aspect, _LONGEST_ASPECT)) if settings.method == "features" else px, px


def _calibration(photos: Photos, ids: np.ndarray, logits: np.ndarray) -> Calibration:
    true, groups = photos.class_ids[ids], photos.group_ids[ids]
    return Calibration.fit(margins_of(logits), logits.argmax(1), true, groups, np.bincount(photos.class_ids))


def _cross_validate_probe(features: np.ndarray, photos: Photos, seed: int) -> dict[str, Any]:
    """A linear layer on all the training photographs, its held-out logits, and its learning curve."""
    splits, classes = held_out_splits(photos, seed), len(photos.classes)
    scored = np.concatenate([np.empty(0, int), *(held_out for _, held_out in splits)])

    def held_out_logits(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        kernel, bias = fit_linear(features[training], photos.class_ids[training], classes)
        return features[held_out] @ kernel + bias

    logits, curve = np.empty((0, classes)), []
    for share in (0.125, 0.25, 0.5, 1) if splits else ():
        smaller = [(some_groups(photos, training, share, seed), held_out) for training, held_out in splits]
        logits = np.concatenate([held_out_logits(*split) for split in smaller])
        count = float(np.mean([len(training) for training, _ in smaller]))
        curve.append(
            {"training_images": count, "held-out_macro_f1": macro_f1(photos.class_ids[scored], logits.argmax(1))}
        )
    kernel, bias = fit_linear(features[~photos.is_test], photos.class_ids[~photos.is_test], classes)
    return {"kernel": kernel, "bias": bias, "scored": scored, "logits": logits, "curve": curve, "folds": len(splits)}


def _fit_features(photos: Photos, frames: Frames, settings: PetroSettings, init: PathLike | Trained) -> Fitted:
    """A linear layer on a frozen encoder's features."""
    stages, classes = architecture_of(settings.arch).photo_stages, len(photos.classes)
    network = Network(settings.arch, settings.input_px, width_px=frames.size[0], stages=stages, probe=classes)
    start = initial_variables(network, init, settings.seed)
    features = inference.apply(network, start, frames, "embedding", "features")
    probe = hosts.on_first(lambda: _cross_validate_probe(features, photos, settings.seed))
    layer = {name: np.array(probe[name], np.float32) for name in ("kernel", "bias")}
    trained = Trained(network, start | {"params": start["params"] | {"probe": layer}}, probe["curve"])
    scored, logits = np.array(probe["scored"], int), np.reshape(probe["logits"], (-1, classes))
    classifier = PhotoClassifier(trained, photos.classes, frames.size, settings, _calibration(photos, scored, logits))
    return Fitted(classifier, start, scored, logits, {"folds": probe["folds"]})


def _fit_all_layers(
    photos: Photos,
    frames: Frames,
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
    trains = settings.method == "finetune"
    frames = Frames(photos.sources, frame_size(settings, photos.aspect), settings.colour_balance, keep=trains)
    if trains:
        return _fit_all_layers(photos, frames, settings, init or settings.init, Path(folder), callback)
    fitted = _fit_features(photos, frames, settings, init or settings.init)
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
        pooled = pd.DataFrame(fitted.logits).groupby(groups).transform("mean").to_numpy()
        metrics["macro_f1_pooled_by_group"] = macro_f1(true, pooled.argmax(1))
    held_out = "single images" if photos.ungrouped == len(photos.names) else "whole groups"
    held_out = "the given test set" if photos.is_test.any() else held_out
    split = {
        "held_out": held_out,
        "images": len(photos.names),
        "groups": int(photos.group_ids.max()) + 1,
        **fitted.split,
    }
    return metrics | {"split": split, "notes": notes}
