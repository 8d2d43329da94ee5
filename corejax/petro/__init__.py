"""Thin sections (Pires de Lima & Duarte 2021): the two commands, and the library that they are built on."""

from corejax.app.petro_commands import predict, train
from corejax.petro.classifier import PhotoClassifier
from corejax.petro.fitting import Fitted, fit_photos, photo_metrics
from corejax.petro.photos import Photos, find_photos

__all__ = ["Fitted", "PhotoClassifier", "Photos", "find_photos", "fit_photos", "photo_metrics", "predict", "train"]
