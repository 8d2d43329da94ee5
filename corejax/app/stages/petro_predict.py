"""`corejax petro predict`."""

import functools
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from corejax import hardware, hosts
from corejax.app.folder import Run
from corejax.app.pages.part_maps import part_maps_page
from corejax.app.result_files import check_replaceable, write_result
from corejax.app.results import read_metrics
from corejax.app.stages.petro import STAGE, photo_table
from corejax.classifier.calibration import Calibration
from corejax.errors import CorejaxError
from corejax.io.files import fingerprint
from corejax.io.headers import ColumnChoices
from corejax.petro.classifier import PhotoClassifier
from corejax.petro.parts import part_maps
from corejax.petro.photos import find_unlabelled
from corejax.petro.slides import slide_verdicts
from corejax.progress import say
from corejax.settings.petro import PetroSettings
from corejax.training.trained import Trained

_MOST_MAPPED = 2000  # photographs on a page


class Outputs(NamedTuple):
    """The files that were asked for."""

    table: Path | None
    slides: Path | None
    maps: Path | None


def _classifier_of(run: Run) -> PhotoClassifier:
    record = run.require(STAGE)
    trained, settings = Trained.load(run.weights(STAGE)), PetroSettings(**record["settings"])
    calibration = Calibration.of_record(record.get("calibration"), hosts.on_first(lambda: read_metrics(run)))
    return PhotoClassifier(trained, record["classes"], tuple(record["frame"]), settings, calibration)


def _checked(run: Run, outputs: Outputs, found: pd.DataFrame) -> Outputs:
    """With the slides' table beside the photographs', if it would say more than that."""
    if outputs.table and not outputs.slides and found.slide.duplicated().any():
        outputs = outputs._replace(slides=outputs.table.with_name(f"{outputs.table.stem}.slides.csv"))
    paths = [path.resolve() for path in outputs if path]
    if len(set(paths)) < len(paths):
        raise CorejaxError("two of `out`, `slides` and `maps` are one file; give each its own name")
    if outputs.maps and outputs.maps.suffix.lower() != ".html":
        raise CorejaxError(f"{outputs.maps}: the maps are a page; end the name in .html")
    if outputs.maps and len(found) > _MOST_MAPPED:
        raise CorejaxError(f"`maps` can show {_MOST_MAPPED:,} photographs, and these are {len(found):,}; give fewer")
    for path in filter(None, outputs):
        hosts.on_first(functools.partial(check_replaceable, run, path))
    return outputs


def predict_photos(
    run: Run, images: Path, outputs: Outputs, group_pattern: str | None, columns: ColumnChoices
) -> pd.DataFrame:
    """The table of new photographs' classes. It and the other `outputs` are written."""
    found = find_unlabelled(images, group_pattern or run.require(STAGE)["settings"].get("group_pattern"), columns)
    outputs, names, paths = _checked(run, outputs, found), list(found.image), list(found.path)
    hardware.prepare()
    hosts.check_same(lambda: fingerprint(names), images)
    classifier = _classifier_of(run)
    logits = classifier.logits(paths)
    table = photo_table(names, classifier.calibration.predictions(classifier.classes, logits))
    verdicts = slide_verdicts(logits, list(found.slide), classifier.classes)
    page = ""
    if outputs.maps:
        photos = table.assign(slide=found.slide)
        page = part_maps_page(photos, verdicts, part_maps(classifier, paths, logits), classifier.classes)

    def write() -> None:
        for path, result in zip(outputs, (table, verdicts, page), strict=True):
            if path:
                write_result(run, path, result)
                say(f"petro predict: wrote {path}")

    hosts.on_first(write)
    return table
