"""The page of a thin-section run."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from corejax.data.framing import frame
from corejax.data.photos import Photos
from corejax.models.dinov2 import TOKEN_PX
from corejax.models.network import Variables
from corejax.reporting import figures, pictures
from corejax.reporting.colours import class_colours
from corejax.reporting.page import render
from corejax.settings import PetroSettings
from corejax.training.trained import Trained

_MISTAKES = 15
_THUMBNAIL = (324, 243)


def first_filters(variables: Variables) -> np.ndarray:
    """The backbone's first layer, [k, k, 3, O]."""
    backbone = variables["params"]["backbone"]
    return (
        backbone["conv1"]["kernel"]
        if "conv1" in backbone
        else backbone["projection"]["kernel"].reshape(TOKEN_PX, TOKEN_PX, 3, -1)
    )


def petro_page(
    metrics: dict[str, Any],
    held_out: pd.DataFrame,
    photos: Photos,
    trained: Trained,
    start: Variables,
    settings: PetroSettings,
) -> str:
    """`held_out` has image, label, confidence and true_label, and is indexed by the photographs' ids."""
    mistakes = held_out[held_out.label != held_out.true_label].nlargest(_MISTAKES, "confidence")
    before, after = first_filters(start), first_filters(trained.variables)
    filters = {"Before": before, "After": after} | (
        {"The change, magnified": after - before} if (before != after).any() else {}
    )
    along = "epoch" if settings.method == "finetune" else "training_images"
    return render(
        "petro.html",
        title="Thin-section classifier",
        metrics=metrics,
        colours=class_colours(len(photos.classes)),
        curves=figures.training_curves(trained.history, along) if trained.history else None,
        mistakes=[
            (row, pictures.picture(frame(photos.sources[row.Index], _THUMBNAIL, False)))
            for row in mistakes.itertuples()
        ],
        filters={name: pictures.picture(pictures.filter_grid(kernel), "png") for name, kernel in filters.items()},
        stages={"petro train": dataclasses.asdict(settings)},
    )
