"""The page of a run on core or on located images."""

from typing import Any

import numpy as np

from corejax.app.pages.page import render
from corejax.app.results import CLUSTER_MODEL
from corejax.classifier.predictions import Predictions
from corejax.core.groups import Logs
from corejax.core.profiles import DOUBTFUL_BELOW, doubtful_intervals
from corejax.data.layout import CoreLayout
from corejax.data.store import Store
from corejax.io.headers import METRES_PER
from corejax.plots import figures, pictures
from corejax.plots.colours import class_colours
from corejax.progress import progress

_DOUBTFUL_LISTED = 12


def _core_parts(
    logs: Logs, layout: CoreLayout, patches: np.ndarray, predictions: Predictions, colours: list[str]
) -> dict[str, Any]:
    profiles, group_logs = logs.profiles, logs.group_logs
    holes, spans_m = [profile.hole for profile in profiles], layout.sections.bottom_m - layout.sections.top_m
    length_m = spans_m @ layout.recovery
    doubtful = doubtful_intervals(layout, predictions.confidence)
    thickest = doubtful.iloc[
        np.argsort((doubtful.top_m - doubtful.bottom_m).round(3).to_numpy(), kind="stable")[:_DOUBTFUL_LISTED]
    ]
    tracks = []
    with progress("report", len(profiles), "holes") as advance:
        for profile in profiles:
            tracks.append((profile.hole, figures.log_tracks(profile, colours, doubtful[doubtful.hole == profile.hole])))
            advance(1)
    return {
        "doubtful": list(thickest.sort_values(["hole", "top_m"]).itertuples()),
        "doubtful_m": float((doubtful.bottom_m - doubtful.top_m).sum()),
        "doubtful_below": DOUBTFUL_BELOW,
        "title": f"Core log of {', '.join(holes) if len(holes) <= 4 else f'{len(holes)} holes'}",
        "facts": [
            (f"{length_m / METRES_PER[profiles[0].unit]:,.1f} {profiles[0].unit}", "of core"),
            *([(f"{100 * length_m / spans_m.sum():.0f} %", "recovery")] if "recovery" in layout.sections else []),
            (f"{len(patches):,}", f"patches of {layout.patch_mm:g} mm"),
        ],
        "strips": pictures.core_strips(layout, patches, predictions.class_ids, colours),
        "logs": tracks,
        "group_logs": [(hole.ours.hole, figures.group_tracks(hole.ours, hole.curves())) for hole in group_logs],
    }


def core_page(
    store: Store,
    predictions: Predictions,
    metrics: dict[str, Any],
    *,
    logs: Logs | None,
    unit: str,
    group_scores: dict[str, Any] | None,
    histories: dict[str, list[dict[str, float]]],
    settings: dict[str, dict[str, Any]],
) -> str:
    """`logs` is None for located images. `histories` and `settings` have an entry for each training and each stage."""
    classes = len(predictions.classes)
    colours = class_colours(classes)
    if logs and isinstance(store.layout, CoreLayout):
        parts = {"map": None} | _core_parts(logs, store.layout, store.patches, predictions, colours)
    else:
        parts = {"title": "Classes of located images", "facts": [(f"{len(store):,}", "images")]}
        parts["map"] = figures.class_map(store.layout.table, predictions.class_ids, colours)
    return render(
        "core.html",
        metrics=metrics,
        are_clusters=metrics["model"] == CLUSTER_MODEL,
        unit=unit,
        unfamiliar=predictions.is_unfamiliar.mean(),
        colours=colours,
        groups=group_scores,
        shares=np.bincount(predictions.class_ids, minlength=classes) / len(store),
        examples=pictures.example_patches(store.patches, predictions.class_ids, classes),
        curves=[(name, figures.training_curves(history)) for name, history in histories.items() if history],
        stages=settings,
        **parts,
    )
