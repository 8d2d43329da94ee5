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

_THUMBNAIL = (324, 243)
_MOST_PICTURES = 1500  # of mistakes; the rest are in held_out.csv


def _mistakes_by_slide(held_out: pd.DataFrame, photos: Photos) -> list[dict[str, Any]]:
    """The slides with most mistakes first. Photographs of no known slide come together, last."""
    wrong = held_out[held_out.label != held_out.true_label].nlargest(_MOST_PICTURES, "confidence")
    sizes = held_out.slide.value_counts()
    slides = [
        {
            "name": slide,
            "photographs": sizes[slide],
            "wrong": [
                (row, pictures.picture(frame(photos.sources[row.Index], _THUMBNAIL, False)))
                for row in rows.itertuples()
            ],
        }
        for slide, rows in wrong.groupby("slide")
    ]
    return sorted(slides, key=lambda slide: (not slide["name"], -len(slide["wrong"])))


def petro_page(
    metrics: dict[str, Any],
    held_out: pd.DataFrame,
    photos: Photos,
    fitted: Fitted,
) -> str:
    """`held_out` has image, label, confidence, true_label and slide, and is indexed by the photographs' ids."""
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
        scored=len(held_out),
        wrong=int((held_out.label != held_out.true_label).sum()),
        most_pictures=_MOST_PICTURES,
        slides=_mistakes_by_slide(held_out, photos),
        filters={name: pictures.picture(pictures.filter_grid(kernel), "png") for name, kernel in filters.items()},
        stages={"petro train": settings.values()},
    )
