from .adaptation import LabelledCore, predict_adapted
from .classifier import Classifier
from .features import PatchFeatures
from .metrics import macro_f1, score
from .model import Model, fit_model, quick_model
from .predictions import Predictions
from .source_labels import SourceLabels
from .suggestions import similar_patches, suggest_patches

__all__ = [
    "Classifier",
    "LabelledCore",
    "predict_adapted",
    "Model",
    "PatchFeatures",
    "Predictions",
    "SourceLabels",
    "fit_model",
    "macro_f1",
    "quick_model",
    "score",
    "similar_patches",
    "suggest_patches",
]
