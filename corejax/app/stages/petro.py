"""`corejax petro train`."""

from pathlib import Path

import numpy as np
import pandas as pd

from corejax import hosts
from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.initial_weights import init_arch, init_fingerprint, init_network
from corejax.app.pages.petro import petro_page
from corejax.app.provenance import provenance
from corejax.app.results import Metrics, read_metrics, summary
from corejax.app.runner import Stage
from corejax.app.watching import Watchers
from corejax.classifier.predictions import Predictions
from corejax.io.files import PathLike, write_json, write_text
from corejax.io.headers import ColumnChoices
from corejax.io.tables import write_table
from corejax.petro.fitting import Fitted, fit_photos, photo_metrics
from corejax.petro.photos import Photos, find_photos
from corejax.progress import say
from corejax.settings.petro import PetroSettings
from corejax.training import checkpoints

STAGE = "petro train"
_PREDICTED = ["image", "label", "confidence"]


def photo_table(names: list[str], predictions: Predictions) -> pd.DataFrame:
    return pd.DataFrame(
        dict(zip(_PREDICTED, [names, predictions.labels, predictions.confidence.round(4)], strict=True))
    )


def _held_out(photos: Photos, fitted: Fitted) -> pd.DataFrame:
    """The contents of `held_out.csv`, indexed by the photographs' ids."""
    table = photo_table(
        [photos.names[i] for i in fitted.scored_ids],
        fitted.classifier.calibration.predictions(photos.classes, fitted.logits),
    )
    table["true_label"] = np.array(photos.classes, object)[photos.class_ids[fitted.scored_ids]]
    table["slide"] = np.array(photos.slides, object)[fitted.scored_ids]
    return table.set_index(fitted.scored_ids).sort_index()


def train_stage(run: Run, images: PathLike, columns: ColumnChoices, choices: Choices, watchers: Watchers) -> Metrics:
    """Fit a classifier to the photographs, unless that is current. Returns the metrics."""
    stage = Stage(run, STAGE, choices)
    if arch := stage.options.get("arch") or init_arch(stage.options.get("init")):
        stage.options["arch"] = arch
    settings = stage.settings(PetroSettings)
    recipe = settings.saved_values() | {"init": init_fingerprint(settings.init)}
    photos = find_photos(images, settings.group_pattern, columns)
    hosts.check_same(lambda: photos.fingerprint, images)
    if stage.is_current(recipe, photos.fingerprint) and hosts.on_first(lambda: checkpoints.exists(run.weights(STAGE))):
        checkpoints.load(run.weights(STAGE))  # names it if it is damaged
        stage.remember()
        say("petro train: up to date")
        return hosts.on_first(lambda: read_metrics(run))
    name, init = f"models/{stage.key}", init_network(settings.init)
    stage.remember()
    with watchers.of(f"petro-{stage.key}") as callback:
        fitted = fit_photos(photos, settings, run.path / name, init=init, callback=callback)
    metrics = photo_metrics(photos, fitted) | provenance({STAGE: settings.values()})

    def write(folder: Path) -> None:
        held_out = _held_out(photos, fitted)
        write_json(folder / "metrics.json", metrics)
        write_table(folder / "held_out.csv", held_out)
        write_text(folder / "report.html", petro_page(metrics, held_out, photos, fitted))

    stage.commit(
        write,
        folder=name,
        settings=settings.saved_values(),
        classes=photos.classes,
        frame=fitted.classifier.frame,
        calibration=[part.tolist() for part in fitted.classifier.calibration],
    )
    say("\n".join([*metrics["notes"], f"petro train: {summary(metrics)}; see {run.path / 'report.html'}"]))
    return metrics
