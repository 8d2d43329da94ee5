"""The page of a thin-section run."""

from typing import Any

import pandas as pd

from corejax.app.pages.page import render
from corejax.models.weights import first_filters
from corejax.petro.fitting import Fitted
from corejax.petro.framing import frame
from corejax.petro.photos import Photos
from corejax.plots import figures, pictures
from corejax.plots.colours import class_colours

_MISTAKES = 15
_THUMBNAIL = (324, 243)


def petro_page(
    metrics: dict[str, Any],
    held_out: pd.DataFrame,
    photos: Photos,
    fitted: Fitted,
) -> str:
    """`held_out` has image, label, confidence and true_label, and is indexed by the photographs' ids."""
    mistakes = held_out[held_out.label != held_out.true_label].nlargest(_MISTAKES, "confidence")
    trained, settings = fitted.classifier.trained, fitted.classifier.settings
    before, after = (first_filters(trained.network, variables) for variables in (fitted.start, trained.variables))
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
        stages={"petro train": settings.values()},
    )
