from . import augment, classifier, core, data, io, losses, models, petro, plots, settings, training
from .app.cli import plain_errors
from .app.commands import (
    classify,
    demo,
    encoders,
    export,
    finetune,
    ingest,
    label,
    labels,
    log,
    predict,
    pretrain,
    report,
    run,
    sections,
    suggest,
)
from .app.loading import embeddings, load_encoder, load_store
from .core.generated import generate_hole
from .errors import CorejaxError

__version__: str
__all__ = [
    "CorejaxError",
    "augment",
    "classifier",
    "classify",
    "core",
    "data",
    "demo",
    "embeddings",
    "encoders",
    "export",
    "finetune",
    "generate_hole",
    "ingest",
    "io",
    "label",
    "labels",
    "load_encoder",
    "load_store",
    "log",
    "losses",
    "models",
    "petro",
    "plain_errors",
    "plots",
    "predict",
    "pretrain",
    "report",
    "run",
    "sections",
    "settings",
    "suggest",
    "training",
]
