"""The two ways to fit a classifier to photographs, each scored on groups that it never saw."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corejax.classifier.linear import fit_linear
from corejax.classifier.metrics import macro_f1
from corejax.data.files import replacing
from corejax.data.framing import Frames
from corejax.data.photos import Photos
from corejax.data.splits import FOLDS, assign_folds
from corejax.errors import CorejaxError
from corejax.models.network import Network, Variables
from corejax.settings import PetroSettings
from corejax.training import checkpoints, inference, loop
from corejax.training.trained import Trained
from corejax.training.transfer import HIDDEN_UNITS, Crops, channel_statistics, logits_of, train_on_photos
from corejax.workflows.starts import starting_variables

_PAPER_FRAME = (646 / 224, 484 / 224)  # in crop widths
_FROZEN_STAGES = {"dinov2": (5, 6), "resnet18": (0, 1, 2, 3), "resnet50": (3,)}  # texture lives in the middle
_LONGEST_ASPECT = 2.0


@dataclass(frozen=True)
class Fitted:
    """A classifier, and the logits that were held out."""

    trained: Trained
    start: Variables
    scored_ids: np.ndarray
    logits: np.ndarray  # [scored, classes]
    split: dict[str, Any]


def frame_size(settings: PetroSettings, aspect: float) -> tuple[int, int]:
    """The width and height that every photograph is brought to."""
    px = settings.input_px
    if settings.five_crop:
        return round(px * _PAPER_FRAME[0]), round(px * _PAPER_FRAME[1])
    return round(px * min(aspect, _LONGEST_ASPECT)) if settings.method == "features" else px, px


def _folds(photos: Photos, ids: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of ids to train on and to hold out. A group stays in training if its class would otherwise vanish."""
    groups, class_ids, pairs = photos.group_ids[ids], photos.class_ids[ids], []
    fold_ids = assign_folds(groups, class_ids, FOLDS, seed)
    for fold in range(FOLDS):
        held_out = fold_ids == (fold + seed) % FOLDS
        held_out &= ~np.isin(groups, groups[~np.isin(class_ids, class_ids[~held_out])])
        pairs += [(ids[~held_out], ids[held_out])] if held_out.any() else []
    return pairs


def _test_splits(photos: Photos, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    if photos.is_test.any():
        return [(np.flatnonzero(~photos.is_test), np.flatnonzero(photos.is_test))]
    return _folds(photos, np.arange(len(photos.names)), seed)


def _some_groups(photos: Photos, ids: np.ndarray, share: float, seed: int) -> np.ndarray:
    """About this share of each class's groups."""
    rng, chosen = np.random.default_rng(seed), []
    for class_id in np.unique(photos.class_ids[ids]):
        groups = rng.permutation(np.unique(photos.group_ids[ids[photos.class_ids[ids] == class_id]]))
        chosen.append(groups[: int(np.ceil(share * len(groups)))])
    return ids[np.isin(photos.group_ids[ids], np.concatenate(chosen))]


def fit_features(photos: Photos, frames: Frames, settings: PetroSettings, folder: Path) -> Fitted:
    """A linear layer on a frozen backbone's features, which are computed once."""
    network = Network(
        settings.arch,
        settings.input_px,
        width_px=frames.size[0],
        stages=_FROZEN_STAGES[settings.arch],
        probe=len(photos.classes),
    )
    start, saved = starting_variables(network, settings.init, settings.seed), folder / "features.npy"
    if not saved.exists():
        with replacing(saved) as file:
            np.save(file, inference.apply(network, start, frames, "embedding", "features"))
    features, splits = np.load(saved, mmap_mode="r"), _test_splits(photos, settings.seed)

    def fit(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return fit_linear(features[ids], photos.class_ids[ids], len(photos.classes))

    scored = np.concatenate([np.empty(0, int), *(held_out for _, held_out in splits)])
    logits, learning_curve = np.empty((0, len(photos.classes))), []
    for share in (0.125, 0.25, 0.5, 1) if splits else ():
        used = [_some_groups(photos, training, share, settings.seed) for training, _ in splits]
        logits = np.concatenate(
            [features[ids] @ kernel + bias for (kernel, bias), (_, ids) in zip(map(fit, used), splits, strict=True)]
        )
        learning_curve.append(
            {
                "training_images": float(np.mean(list(map(len, used)))),
                "held-out_macro_f1": macro_f1(photos.class_ids[scored], logits.argmax(1)),
            }
        )
    kernel, bias = fit(np.flatnonzero(~photos.is_test))
    variables = start | {"params": start["params"] | {"probe": {"kernel": kernel, "bias": bias}}}
    return Fitted(Trained(network, variables, learning_curve), start, scored, logits, {"folds": len(splits)})


def fit_all_layers(photos: Photos, frames: Frames, settings: PetroSettings, folder: Path) -> Fitted:
    """The paper's training. A fifth of the groups test it, unless a test set is given; a fifth of the rest validate."""
    tests = _test_splits(photos, settings.seed)
    if not (tests and (validations := _folds(photos, tests[0][0], settings.seed))):
        raise CorejaxError(
            "too few slides to set some aside for validation and a test;"
            " give three or more of a class, or use the default recipe"
        )
    training, validation, test = (
        Crops(frames, ids, settings.input_px if settings.five_crop else None) for ids in (*validations[0], tests[0][1])
    )
    network = Network(settings.arch, settings.input_px, head=(HIDDEN_UNITS, len(photos.classes)))
    network = dataclasses.replace(network, **channel_statistics(frames, training.ids))  # type: ignore[arg-type]
    start = starting_variables(network, settings.init, settings.seed)
    if not checkpoints.exists(folder / "weights"):
        train_on_photos(network, start, training, validation, photos.class_ids, settings, folder / "checkpoints").save(
            folder / "weights"
        )
    loop.discard(folder / "checkpoints")
    trained = Trained.load(folder / "weights")
    best = min(trained.history, key=lambda row: row["validation_loss"])
    split = {"folds": 1, "training": len(training.ids), "validation": len(validation.ids), "best_epoch": best["epoch"]}
    return Fitted(trained, start, test.ids, logits_of(network, trained.variables, test, "test"), split)
