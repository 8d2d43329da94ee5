"""A class and a confidence for every patch, as the stages hand them on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from corejax.data.files import file_fingerprint, read_json, replacing, write_json
from corejax.data.tables import write_table
from corejax.errors import CorejaxError
from corejax.workflows.folder import Run
from corejax.workflows.saved_labels import check_labels_seen

_ARRAYS = "classifier/predictions.npz"
OUTPUTS = ["predictions.csv", "metrics.json", _ARRAYS]


@dataclass(frozen=True)
class Predictions:
    """In the order of the patches."""

    class_ids: np.ndarray
    confidence: np.ndarray
    metrics: dict[str, Any]  # of the model that made them

    @property
    def classes(self) -> list[str]:
        return self.metrics["classes"]

    def save(self, run: Run) -> None:
        """Write `OUTPUTS`."""
        labels = np.array(self.classes, object)[self.class_ids]
        write_table(
            run.path / "predictions.csv",
            run.store().layout.table.assign(label=labels, confidence=self.confidence.astype(float).round(4)),
        )
        write_json(run.path / "metrics.json", self.metrics)
        with replacing(run.path / _ARRAYS) as file:
            np.savez(file, class_ids=self.class_ids.astype(np.uint8), confidence=self.confidence.astype(np.float32))

    @classmethod
    def load(cls, run: Run) -> "Predictions":
        """The run's current predictions."""
        check_labels_seen(run)
        if run.was_interrupted("finetune") or not all((run.path / name).exists() for name in OUTPUTS[1:]):
            raise CorejaxError(f"{run.path} has lost its predictions; run `corejax classify` on it again")
        with np.load(run.path / _ARRAYS) as arrays:
            return cls(arrays["class_ids"].astype(int), arrays["confidence"], read_json(run.path / "metrics.json"))


def predictions_key(run: Run) -> list[str]:
    """Changes whenever the run's predictions do."""
    return [(run.stage("finetune") or run.require("classify"))["key"], file_fingerprint(run.path / "metrics.json")]


def summary(metrics: dict[str, Any]) -> str:
    """The score, in a line."""
    if metrics["macro_f1"] is None:
        return "no score: it takes two classes that each have labels in several blocks or groups"
    unscored = f"; could not score {', '.join(metrics['unscored'])}" if metrics["unscored"] else ""
    return f"macro F1 {metrics['macro_f1']:.3f}, holding out {metrics['split']['held_out']}{unscored}"
