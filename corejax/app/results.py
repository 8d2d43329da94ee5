"""The predictions and their scores, as the stages hand them on."""

from pathlib import Path
from typing import Any

import numpy as np

from corejax.app.current_labels import check_labels_seen
from corejax.app.folder import Run
from corejax.app.runner import invalidate
from corejax.classifier.predictions import Predictions
from corejax.errors import CorejaxError
from corejax.io.files import file_fingerprint, read_json, reading, replacing, write_json, write_text
from corejax.io.tables import table_text
from corejax.io.units import check_depth_unit, in_unit
from corejax.progress import say

_TABLE = "predictions.csv"
_ARRAYS, _METRICS = "classifier/predictions.npz", "metrics.json"
FAMILIARITY = "classifier/familiarity.npy"
CLUSTER_MODEL = "k-means"  # the "model" in the metrics of a run with no labels

Metrics = dict[str, Any]


def _predictions_text(run: Run, predictions: Predictions) -> str:
    confidence = predictions.confidence.astype(np.float32).astype(float).round(4)
    return table_text(
        in_unit(run.store.layout.table, run.depth_unit).assign(label=predictions.labels, confidence=confidence)
    )


def set_depth_unit(run: Run, unit: str | None) -> None:
    """Give depths in this unit from now on. `predictions.csv` is converted, with no need to classify again."""
    check_depth_unit(unit)
    if unit not in (None, run.depth_unit):
        run.on_first(lambda: _convert_results(run, unit))


def _convert_results(run: Run, unit: str | None) -> None:
    invalidate(run, "log")
    run.manifest["remembered"]["depth unit"] = unit
    if run.record("classify") and run.is_intact(_ARRAYS):
        run.keep(_TABLE, _predictions_text(run, _saved_predictions(run)[0]))
    run.save()


def write_predictions(folder: Path, run: Run, predictions: Predictions, metrics: Metrics) -> None:
    """Write `predictions.csv`, `metrics.json`, and the arrays that later stages read."""
    write_text(folder / _TABLE, _predictions_text(run, predictions))
    write_json(folder / _METRICS, metrics)
    held_out_ids = predictions.held_out_ids
    with replacing(folder / _ARRAYS) as file:
        np.savez(
            file,
            class_ids=predictions.class_ids.astype(np.uint8),
            confidence=predictions.confidence.astype(np.float32),
            is_unfamiliar=predictions.is_unfamiliar,
            held_out_ids=np.full(len(run.store), -1, np.int8) if held_out_ids is None else held_out_ids,
        )


def read_familiarity(run: Run) -> np.ndarray:
    """What `classify` found for each patch. A run of format 1 has none."""
    if FAMILIARITY not in run.require("classify")["outputs"]:
        return np.ones(len(run.store))
    return np.load(run.intact(FAMILIARITY, "run `corejax classify` on it again"))


def say_unfamiliar(stage: str, predictions: Predictions) -> None:
    """Tell the user if any core is unlike the labelled core."""
    if share := predictions.is_unfamiliar.mean():
        say(f"{stage}: {100 * share:.3g} % of the patches are unlike those near the labels, so their confidence is low")


def _mend(run: Run) -> str:
    if run.recall("predicts") and not run.recall("labels"):
        return "run `corejax predict` again"
    stage = next((stage for stage in ("petro train", "finetune") if run.record(stage)), "classify --redo")
    return f"run `corejax {stage}` on it again"


def read_metrics(run: Run) -> Metrics:
    """The contents of `metrics.json`."""
    with reading(run.intact(_METRICS, _mend(run)), _mend(run)):
        return read_json(run.path / _METRICS)


def refuse_clusters(run: Run, metrics: Metrics) -> None:
    """For a command that needs classes."""
    if metrics["model"] == CLUSTER_MODEL:
        raise CorejaxError(f"{run.path} has no labels yet, only clusters; label it, and run `corejax classify`")


def read_predictions(run: Run) -> tuple[Predictions, Metrics]:
    """The run's current predictions, and the scores of the model that made them."""
    check_labels_seen(run)
    return _saved_predictions(run)


def _saved_predictions(run: Run) -> tuple[Predictions, Metrics]:
    metrics, path = read_metrics(run), run.intact(_ARRAYS, _mend(run))
    with reading(path, _mend(run)), np.load(path) as arrays:
        familiarity = 1.0 - arrays.get("is_unfamiliar", 0)  # later stages need no more than that
        class_ids, held_out_ids = arrays["class_ids"].astype(int), arrays.get("held_out_ids")
        return Predictions(metrics["classes"], class_ids, arrays["confidence"], familiarity, held_out_ids), metrics


def predictions_key(run: Run) -> list[str]:
    """Changes whenever the run's predictions do."""
    return [(run.record("finetune") or run.require("classify"))["key"], file_fingerprint(run.path / _METRICS)]


def settings_so_far(run: Run, *stages: str) -> dict[str, dict[str, Any]]:
    """The settings of `ingest`, and of those of these stages that are finished."""
    finished = {stage: record["settings"] for stage in stages if (record := run.record(stage))}
    return {"ingest": run.store.settings.values()} | finished


def summary(metrics: dict[str, Any]) -> str:
    """The score, in a line."""
    if metrics["macro_f1"] is None:
        return "no score: it takes two classes that each have labels in several blocks or groups"
    unscored = f"; could not score {', '.join(metrics['unscored'])}" if metrics["unscored"] else ""
    return f"macro F1 {metrics['macro_f1']:.3f}, holding out {metrics['split']['held_out']}{unscored}"


def read_history(weights: Path) -> list[dict[str, float]]:
    """What a saved network logged while it trained. This loads neither its arrays nor JAX."""
    with reading(path := weights / "notes.json", "copy it again, or delete its folder to train anew"):
        return read_json(path)["history"]
