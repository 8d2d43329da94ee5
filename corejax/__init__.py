"""Core scans and a few labels to a centimetre-scale downhole log.

Each command is one function here, as in `corejax.run("sections.csv", "labels.csv", "out")`.
They are imported on first use, so that `import corejax` does not load JAX.
"""

import importlib
from typing import Any

from corejax import hosts
from corejax.errors import CorejaxError

_HOMES = {
    "run": "workflows.chain",
    "demo": "workflows.chain",
    "sections": "workflows.drafting",
    "ingest": "workflows.ingesting",
    "pretrain": "workflows.pretraining",
    "embeddings": "workflows.embedding",
    "classify": "workflows.classifying",
    "finetune": "workflows.finetuning",
    "log": "workflows.logs",
    "report": "workflows.reporting",
    "label": "workflows.labelling",
    "suggest": "workflows.labelling",
    "predict": "workflows.predicting",
    "generate_hole": "data.generated",
}
__all__ = ["CorejaxError", "losses", "petro", "settings", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        function = getattr(importlib.import_module(f"corejax.{_HOMES[name]}"), name)
        return globals().setdefault(name, hosts.command(function))
    if name == "petro":
        return importlib.import_module("corejax.workflows.petro")
    if name in ("losses", "settings"):
        return importlib.import_module(f"corejax.{name}")
    raise AttributeError(f"module 'corejax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
