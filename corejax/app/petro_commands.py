"""The commands for thin sections, as functions. See `corejax.app.commands`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from corejax.app.choices import choices_for
from corejax.io.files import PathLike
from corejax.io.headers import ColumnChoices
from corejax.settings.petro import PetroOptions

if TYPE_CHECKING:
    import pandas as pd

    from corejax.training.callbacks import Callback


def train(
    images: PathLike,
    out: PathLike,
    *,
    columns: ColumnChoices = None,
    forget: Sequence[str] = (),
    tensorboard: PathLike | None = None,
    callback: "Callback | None" = None,
    **options: Unpack[PetroOptions],
) -> dict[str, Any]:
    """Train a classifier on labelled photographs.

    Each set of options trains its own model; with none, the last ones hold. An interrupted training resumes.

    Args:
        images: class folders (with or without train and test), a table of image,label[,group][,split], or tfds:NAME.
        out: the run folder.
        columns: which heading is meant, as in `columns={"group": "slide"}`.
        forget: the names of options that the run should no longer remember, or "all".
        tensorboard: a folder to write the training's curves to.
        callback: is given each row that the training logs.
        options: the fields of `corejax.settings.PetroSettings`.

    Returns:
        The contents of `metrics.json`.
    """
    from corejax.app.folder import writing
    from corejax.app.stages.petro import train_stage
    from corejax.app.watching import Watchers

    (choices,) = choices_for(["petro train"], options, forget)
    with writing(out, "petro", create=True) as opened:
        return train_stage(opened, images, columns, choices, Watchers(callback, tensorboard))


def predict(
    folder: PathLike,
    images: PathLike,
    out: PathLike | None = None,
    *,
    slides: PathLike | None = None,
    maps: PathLike | None = None,
    group_pattern: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """Label new photographs, and the slides that they show.

    Args:
        folder: a run of `train`.
        images: a folder (searched to any depth), one image, or a table with an image and perhaps a group column.
        out: a CSV file to write the table to.
        slides: a CSV file for one verdict on each slide (default: beside `out`, if a slide has several photographs).
        maps: an HTML page that shows which part of each photograph speaks for which class.
        group_pattern: a regular expression that finds the slide in a file name (default: the run's).
        columns: which heading is meant, as in `columns={"image": "file"}`.

    Returns:
        A table of image, label and confidence.
    """
    from corejax.app.folder import Run
    from corejax.app.stages.petro_predict import Outputs, predict_photos

    outputs = Outputs(*(Path(path) if path else None for path in (out, slides, maps)))
    return predict_photos(Run(folder, "petro"), Path(images), outputs, group_pattern, columns)
