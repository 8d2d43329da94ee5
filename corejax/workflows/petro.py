"""`corejax petro train` and `corejax petro predict`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from corejax import hardware, hosts
from corejax.classifier.metrics import macro_f1, score
from corejax.data.files import PathLike, fingerprint, read_json, write_json, write_text
from corejax.data.framing import Frames
from corejax.data.photos import Photos, find_photos, find_unlabelled
from corejax.data.tables import ColumnChoices, check_replaceable, write_table
from corejax.progress import say
from corejax.reporting.petro import petro_page
from corejax.settings import PetroSettings
from corejax.training import checkpoints
from corejax.training.trained import Trained
from corejax.training.transfer import Crops, logits_of
from corejax.workflows.folder import Run, check_free, writing
from corejax.workflows.petro_fitting import Fitted, fit_all_layers, fit_features, frame_size
from corejax.workflows.predictions import summary
from corejax.workflows.starts import start_arch, start_fingerprint

_STAGE = "petro train"
_PREDICTED = ["image", "label", "confidence"]


def _predictions(names: list[str], logits: np.ndarray, classes: list[str]) -> pd.DataFrame:
    columns = names, np.array(classes, object)[logits.argmax(1)], softmax(logits.astype(float), axis=1).max(1).round(4)
    return pd.DataFrame(dict(zip(_PREDICTED, columns, strict=True)))


def _metrics(photos: Photos, fitted: Fitted) -> dict[str, Any]:
    true, groups = photos.class_ids[fitted.scored_ids], photos.group_ids[fitted.scored_ids]
    metrics, notes = score(true, fitted.logits.argmax(1), groups, photos.classes), list(photos.notes)
    if photos.ungrouped:
        notes.append(
            f"No slide is known for {photos.ungrouped:,} of the {len(photos.names):,} images. If"
            " photographs of one slide lie on"
            " both sides of the split, the score is too high. Give a group column, a folder for each"
            " slide, or --group-pattern."
        )
    if len(true) and not photos.ungrouped:
        pooled = pd.DataFrame(fitted.logits).groupby(groups).transform("mean").to_numpy()
        metrics["macro_f1_pooled_by_group"] = macro_f1(true, pooled.argmax(1))
    held_out = (
        "the given test set"
        if photos.is_test.any()
        else "single images"
        if photos.ungrouped == len(photos.names)
        else "whole groups"
    )
    split = {
        "held_out": held_out,
        "images": len(photos.names),
        "groups": int(photos.group_ids.max()) + 1,
        **fitted.split,
    }
    return metrics | {"split": split, "notes": notes}


@hosts.command
def train(images: PathLike, out: PathLike, *, columns: ColumnChoices = None, **options: Any) -> dict[str, Any]:
    """Train a classifier, and write `metrics.json`, `held_out.csv` and `report.html`. Returns the metrics.

    An interrupted training resumes, and models trained with other settings are kept.

    Args:
        images: class folders (with or without `train` and `test`), a table of image,label[,group][,split],
            or "tfds:NAME".
        out: the run folder.
        columns: which heading is meant, as in {"group": "slide"}.
        options: fields of `corejax.settings.PetroSettings`.
    """
    settings = PetroSettings.build(**options | {"arch": options.get("arch") or start_arch(options.get("init"))})
    recipe = dataclasses.asdict(settings) | {"init": start_fingerprint(settings.init)}
    check_free(out, "petro")
    hardware.prepare()
    photos = find_photos(images, settings.group_pattern, columns)
    with writing(out, "petro", create=True) as run:
        if run.is_current(_STAGE, key := fingerprint(recipe, photos.fingerprint)):
            say("petro train: up to date")
            return read_json(run.path / "metrics.json")
        name, size, trains = f"models/{key}", frame_size(settings, photos.aspect), settings.method == "finetune"
        frames = Frames(photos.sources, size, settings.colour_balance, keep=trains)
        fitted = (fit_all_layers if trains else fit_features)(photos, frames, settings, run.path / name)
        if not checkpoints.exists(run.path / name / "weights"):
            fitted.trained.save(run.path / name / "weights")
        metrics = _metrics(photos, fitted)
        held_out = _predictions([photos.names[i] for i in fitted.scored_ids], fitted.logits, photos.classes)
        held_out["true_label"] = np.array(photos.classes, object)[photos.class_ids[fitted.scored_ids]]
        held_out = held_out.set_index(fitted.scored_ids).sort_index()
        record = {"folder": name, "settings": dataclasses.asdict(settings), "classes": photos.classes, "frame": size}
        with run.redoing(_STAGE, key, ["metrics.json", "held_out.csv", "report.html"], **record):
            write_json(run.path / "metrics.json", metrics)
            write_table(run.path / "held_out.csv", held_out)
            write_text(
                run.path / "report.html", petro_page(metrics, held_out, photos, fitted.trained, fitted.start, settings)
            )
    say("\n".join([*metrics["notes"], f"petro train: {summary(metrics)}; see {run.path / 'report.html'}"]))
    return metrics


@hosts.command
def predict(
    folder: PathLike, images: PathLike, out: PathLike | None = None, *, columns: ColumnChoices = None
) -> pd.DataFrame:
    """A table of image, label and confidence for new photographs.

    Args:
        folder: a run of `train`.
        images: a folder (searched to any depth), one image, or a table with an image column.
        out: a CSV file to write the table to.
        columns: which heading is meant, as in {"image": "file"}.
    """
    run = Run(folder, "petro")
    record = run.require(_STAGE)
    if out:
        check_replaceable(Path(out), _PREDICTED)
    hardware.prepare()
    names, paths = find_unlabelled(Path(images), columns)
    settings, trained = PetroSettings(**record["settings"]), Trained.load(run.inside(record["folder"]) / "weights")
    frames = Frames(paths, tuple(record["frame"]), settings.colour_balance, keep=False)
    crops = Crops(frames, np.arange(len(paths)), settings.input_px if settings.five_crop else None)
    table = _predictions(names, logits_of(trained.network, trained.variables, crops, "predict"), record["classes"])
    if out:
        write_table(Path(out), table)
        say(f"petro predict: wrote {out}")
    return table
