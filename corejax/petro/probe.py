"""The default for photographs: a linear layer on frozen features."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from corejax.classifier.linear import fit_linear
from corejax.classifier.metrics import macro_f1
from corejax.io.files import PathLike
from corejax.models.architectures import architecture_of
from corejax.models.dinov2 import WIDTH
from corejax.models.network import Network
from corejax.models.texture import COVARIANCES
from corejax.petro.framing import Frames, frame_size
from corejax.petro.photos import Photos
from corejax.petro.splits import group_folds, held_out_splits, some_groups
from corejax.settings import PetroSettings
from corejax.training import inference
from corejax.training.joining import with_dinov2
from corejax.training.trained import Trained, initial_variables

_TEXTURE_STAGES = (2, 3)  # of the ResNet
_DINOV2_PX = 252
_STRONG_C, _WEAK_C = 0.2, 10.0
_INNER_FOLDS = 3
_CURVE_SHARES = (0.125, 0.25, 0.5, 1)


class PhotoFeatures(NamedTuple):
    """The frozen features of some photographs."""

    encoder: Trained
    frame: tuple[int, int]  # the width and height that it saw
    values: np.ndarray  # [photographs, D]

    @property
    def plain_columns(self) -> np.ndarray:
        """Those of a joined DINOv2's mean tokens; or else all."""
        columns, blocks = np.arange(self.values.shape[1]), len(self.encoder.network.dinov2_stages)
        return columns[-blocks * (WIDTH + COVARIANCES) :].reshape(blocks, -1)[:, :WIDTH].ravel() if blocks else columns


def photo_features(photos: Photos, settings: PetroSettings, init: PathLike | Trained | None = None) -> PhotoFeatures:
    """Run every photograph through the frozen encoder. `init` takes the place of `settings.init`."""
    width, height = frame = frame_size(settings, photos.aspect, photos.height_px)
    stages = _TEXTURE_STAGES if settings.join_dinov2 else architecture_of(settings.arch).photo_stages
    network = Network(settings.arch, height, width_px=width, stages=stages, texture=bool(settings.join_dinov2))
    encoder = Trained(network, initial_variables(network, init or settings.init, settings.seed), [])
    if settings.join_dinov2:
        encoder = with_dinov2(encoder, min(height, _DINOV2_PX), architecture_of("dinov2").photo_stages)
    frames = Frames(photos.sources, frame, settings.colour_balance, keep=False)
    values = inference.apply(encoder.network, encoder.variables, frames, "embedding", "features")
    return PhotoFeatures(encoder, frame, values)


class _Reading(NamedTuple):
    """Which features a layer reads, and how strongly it is penalised."""

    columns: np.ndarray
    penalty_c: float

    def layer(self, features: PhotoFeatures, photos: Photos, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel [D, classes] and bias, fitted to some photographs."""
        classes, values = len(photos.classes), features.values[np.ix_(ids, self.columns)]
        kernel = np.zeros((features.values.shape[1], classes), np.float32)
        kernel[self.columns], bias = fit_linear(values, photos.class_ids[ids], classes, self.penalty_c)
        return kernel, bias

    def logits(self, features: PhotoFeatures, photos: Photos, training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        kernel, bias = self.layer(features, photos, training)
        return features.values[held_out] @ kernel + bias


def _best_reading(features: PhotoFeatures, photos: Photos, ids: np.ndarray, seed: int) -> _Reading:
    """Few features with a strong penalty, or all with a weak one: whichever has the lower log loss on held-out groups.

    The first wins where classes overlap and slides are few. Only the photographs `ids` have a say.
    """
    folds, counts = group_folds(photos, ids, seed, _INNER_FOLDS), np.bincount(photos.class_ids[ids])

    def loss(reading: _Reading) -> float:
        total = 0.0
        for training, held_out in folds:
            log_p = log_softmax(reading.logits(features, photos, training, held_out), axis=1)
            true = photos.class_ids[held_out]
            total -= np.sum(log_p[np.arange(len(true)), true] / counts[true])
        return total

    everything = np.arange(features.values.shape[1])
    return min([_Reading(features.plain_columns, _STRONG_C), _Reading(everything, _WEAK_C)], key=loss)


def cross_validate_probe(features: PhotoFeatures, photos: Photos, seed: int, curve: bool = True) -> dict[str, Any]:
    """The ids that were "scored", their held-out "logits", the number of "folds", and the learning "curve"."""
    splits = held_out_splits(photos, seed)
    readings = [_best_reading(features, photos, training, seed) for training, _ in splits]
    scored = np.concatenate([np.empty(0, int), *(held_out for _, held_out in splits)])
    logits, rows = np.empty((0, len(photos.classes))), []
    for share in _CURVE_SHARES[0 if curve else -1 :] if splits else ():
        smaller = [(some_groups(photos, training, share, seed), held_out) for training, held_out in splits]
        pairs = zip(readings, smaller, strict=True)
        logits = np.concatenate([reading.logits(features, photos, *split) for reading, split in pairs])
        count = float(np.mean([len(training) for training, _ in smaller]))
        f1 = macro_f1(photos.class_ids[scored], logits.argmax(1))
        rows.append({"training_images": count, "held-out_macro_f1": f1})
    return {"scored": scored, "logits": logits, "curve": rows, "folds": len(splits)}


def final_layer(features: PhotoFeatures, photos: Photos, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias from every photograph that is not in a given test set."""
    ids = np.flatnonzero(~photos.is_test)
    return _best_reading(features, photos, ids, seed).layer(features, photos, ids)
