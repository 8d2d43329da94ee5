"""Thin sections (Pires de Lima & Duarte 2021): the two commands, and the library that they are built on."""

from corejax.app.petro_commands import predict, train
from corejax.petro.classifier import PhotoClassifier
from corejax.petro.fitting import Fitted, fit_photos, photo_metrics
from corejax.petro.parts import PartMap, part_maps
from corejax.petro.photos import Photos, find_photos
from corejax.petro.probe import PhotoFeatures, cross_validate_probe, photo_features
from corejax.petro.slides import slide_verdicts

__all__ = [
    "Fitted",
    "PartMap",
    "PhotoClassifier",
    "PhotoFeatures",
    "Photos",
    "cross_validate_probe",
    "find_photos",
    "fit_photos",
    "part_maps",
    "photo_features",
    "photo_metrics",
    "predict",
    "slide_verdicts",
    "train",
]
