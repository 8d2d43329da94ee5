"""Each stage's settings: their defaults, limits and help, and the papers' recipes.

A `...Settings` class holds checked values. Its `...Options` twin lists the same names for type checkers, as keywords
that may be left out. This package imports no heavy library, since the command line is built from it.
"""

from corejax.settings.base import OPTIMISERS, RESNETS, Settings
from corejax.settings.core import (
    ClassifyOptions,
    ClassifySettings,
    IngestOptions,
    IngestSettings,
    LogOptions,
    LogSettings,
)
from corejax.settings.petro import PetroOptions, PetroSettings
from corejax.settings.training import FinetuneOptions, FinetuneSettings, PretrainOptions, PretrainSettings

__all__ = [
    "OPTIMISERS",
    "RESNETS",
    "ClassifyOptions",
    "ClassifySettings",
    "FinetuneOptions",
    "FinetuneSettings",
    "IngestOptions",
    "IngestSettings",
    "LogOptions",
    "LogSettings",
    "PetroOptions",
    "PetroSettings",
    "PretrainOptions",
    "PretrainSettings",
    "Settings",
]
