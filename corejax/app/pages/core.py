"""The page of a run on core or on located images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from corejax.app.pages.page import render
from corejax.app.pages.trust import Trust
from corejax.app.results import CLUSTER_MODEL
from corejax.app.viewer.content import core_content, packed, percent
from corejax.app.viewer.pictures import CoreViews
from corejax.app.viewer.script import report_script, viewer_style
from corejax.classifier.predictions import Predictions
from corejax.core.groups import Logs
from corejax.core.measurements import Curve
from corejax.core.review import DISAGREES
from corejax.data.layout import CoreLayout
from corejax.data.store import Store
from corejax.io.headers import METRES_PER
from corejax.plots import figures, pictures

_THIN_M = 0.1


@dataclass(frozen=True)
class Results:
    """A run's classes, and the labels that they came from."""

    predictions: Predictions
    metrics: dict[str, Any]
    colours: dict[str, str]  # of each class
    label_ids: np.ndarray  # [patches], or -1
    from_clusters: int

    @property
    def are_clusters(self) -> bool:
        return self.metrics["model"] == CLUSTER_MODEL


@dataclass(frozen=True)
class Downhole:
    """What only core has."""

    logs: Logs
    review: pd.DataFrame
    curves: list[Curve]
    group_scores: dict[str, Any] | None


def _why_no_disagreement(results: Results) -> str:
    if not (results.label_ids >= 0).any():
        return "There are no labels here to disagree with."
    if (held_out_ids := results.predictions.held_out_ids) is None:
        return "Run corejax classify --redo to find them."
    return "There are none." if (held_out_ids >= 0).any() else "No label could be held out."


def _viewer_content(views: CoreViews, results: Results, downhole: Downhole, unit: str) -> dict[str, Any]:
    logs, predictions = downhole.logs, results.predictions
    intervals = {
        profile.hole: rows[["top_m", "bottom_m"]].to_dict("list")
        | {"classes": pd.Index(predictions.classes).get_indexer(rows.label).tolist()}
        for profile, rows in zip(logs.profiles, logs.intervals, strict=True)
    }
    shown = {
        "classes": [{"name": name, "colour": colour} for name, colour in results.colours.items()],
        "are_clusters": results.are_clusters,
        "labels": packed(results.label_ids),
        "predicted": packed(predictions.class_ids),
        "confidence": packed(percent(predictions.confidence)),
        "intervals": intervals,
        "places": downhole.review.to_dict("records"),
        "why_none": {DISAGREES: _why_no_disagreement(results)},
        "tiles": views.all_tiles(),
    }
    return core_content(views, unit, results.colours, logs.groups, logs.expert, downhole.curves) | {"results": shown}


def _core_parts(views: CoreViews, results: Results, downhole: Downhole, unit: str) -> dict[str, Any]:
    layout, logs = views.layout, downhole.logs
    holes, spans_m = [profile.hole for profile in logs.profiles], layout.sections.bottom_m - layout.sections.top_m
    length_m, thicknesses_m = spans_m @ layout.recovery, pd.concat(logs.intervals).eval("bottom_m - top_m")
    return {
        "title": f"Core log of {', '.join(holes) if len(holes) <= 4 else f'{len(holes)} holes'}",
        "facts": [
            (f"{length_m / METRES_PER[unit]:,.1f} {unit}", "of core"),
            *([(f"{100 * length_m / spans_m.sum():.0f} %", "recovery")] if "recovery" in layout.sections else []),
            (f"{len(layout.cells):,}", f"patches, each {layout.patch_mm:g} mm square"),
        ],
        "content": _viewer_content(views, results, downhole, unit),
        "script": report_script(),
        "style": viewer_style(),
        "is_reduced": views.page_px < views.patches.shape[1],
        "intervals": {"all": len(thicknesses_m), "thin": int((thicknesses_m < _THIN_M - 1e-6).sum())},
        "groups": downhole.group_scores,
        "group_logs": [(hole.ours.hole, figures.group_tracks(hole.ours, hole.curves())) for hole in logs.group_logs],
    }


def core_page(
    store: Store,
    results: Results,
    downhole: Downhole | None,
    *,
    unit: str,
    histories: dict[str, list[dict[str, float]]],
    settings: dict[str, dict[str, Any]],
) -> str:
    """`downhole` is None for located images. `histories` and `settings` have an entry for each training and stage."""
    predictions, colours, layout = results.predictions, list(results.colours.values()), store.layout
    if downhole and isinstance(layout, CoreLayout):
        parts = {"map": None} | _core_parts(CoreViews(layout, store.patches), results, downhole, unit)
    else:
        parts = {"title": "Classes of located images", "facts": [(f"{len(store):,}", "images")], "groups": None}
        parts["map"] = figures.class_map(layout.table, predictions.class_ids, colours)
    disagreements = int((downhole.review.reason == DISAGREES).sum()) if downhole else 0
    is_labelled = results.label_ids >= 0
    return render(
        "core.html",
        metrics=results.metrics,
        are_clusters=results.are_clusters,
        trust=Trust(
            results.metrics, predictions, is_labelled, layout.holes, results.from_clusters, disagreements
        ).sentences(),
        unit=unit,
        unfamiliar=predictions.is_unfamiliar.mean(),
        colours=colours,
        shares=np.bincount(predictions.class_ids, minlength=len(colours)) / len(store),
        examples=pictures.example_patches(store.patches, predictions.class_ids, len(colours)),
        curves=[(name, figures.training_curves(history)) for name, history in histories.items() if history],
        stages=settings,
        **parts,
    )
