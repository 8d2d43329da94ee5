"""`corejax report`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from corejax.data.files import PathLike, fingerprint, read_json, write_text
from corejax.data.layout import CoreLayout
from corejax.downhole.profiles import DOUBTFUL_BELOW, doubtful_intervals
from corejax.progress import say
from corejax.reporting import figures, pictures
from corejax.reporting.colours import class_colours
from corejax.reporting.page import render
from corejax.workflows.folder import STAGES, Run, writing
from corejax.workflows.logs import log, saved_logs
from corejax.workflows.predictions import Predictions, predictions_key

_DOUBTFUL_LISTED = 12


def _core_parts(
    run: Run, layout: CoreLayout, patches: np.ndarray, predictions: Predictions, colours: list[str]
) -> dict[str, Any]:
    profiles, group_logs = saved_logs(run, layout, predictions)
    holes, length_m = [profile.hole for profile in profiles], (layout.sections.bottom_m - layout.sections.top_m).sum()
    doubtful = doubtful_intervals(layout, predictions.confidence)
    thickest = doubtful.iloc[
        np.argsort((doubtful.top_m - doubtful.bottom_m).round(3).to_numpy(), kind="stable")[:_DOUBTFUL_LISTED]
    ]
    return {
        "doubtful": list(thickest.sort_values(["hole", "top_m"]).itertuples()),
        "doubtful_m": float((doubtful.bottom_m - doubtful.top_m).sum()),
        "doubtful_below": DOUBTFUL_BELOW,
        "title": f"Core log of {', '.join(holes) if len(holes) <= 4 else f'{len(holes)} holes'}",
        "facts": [(f"{length_m:,.1f} m", "of core"), (f"{len(patches):,}", f"patches of {layout.patch_mm:g} mm")],
        "strips": pictures.core_strips(layout, patches, predictions.class_ids, colours),
        "logs": [
            (profile.hole, figures.log_tracks(profile, colours, doubtful[doubtful.hole == profile.hole]))
            for profile in profiles
        ],
        "groups": read_json(run.path / "groups.json") if group_logs else None,
        "group_logs": [(hole.ours.hole, figures.group_tracks(hole.ours, hole.curves())) for hole in group_logs],
    }


def _page(run: Run, predictions: Predictions) -> str:
    store, classes = run.store(), len(predictions.classes)
    colours, records = class_colours(classes), {name: record for name in STAGES if (record := run.stage(name))}
    if isinstance(store.layout, CoreLayout):
        parts = {"map": None} | _core_parts(run, store.layout, store.patches, predictions, colours)
    else:
        parts = {"title": "Classes of located images", "facts": [(f"{len(store):,}", "images")], "groups": None}
        parts["map"] = figures.class_map(store.layout.table, predictions.class_ids, colours)
    trainings = {"Pretraining": records["pretrain"], "Fine-tuning": records.get("finetune")}
    histories = {
        name: read_json(run.inside(r["folder"]) / "weights" / "notes.json")["history"]
        for name, r in trainings.items()
        if r
    }
    return render(
        "core.html",
        metrics=predictions.metrics,
        colours=colours,
        shares=np.bincount(predictions.class_ids, minlength=classes) / len(store),
        examples=pictures.example_patches(store.patches, predictions.class_ids, classes),
        curves=[(name, figures.training_curves(history)) for name, history in histories.items() if history],
        stages={"ingest": dataclasses.asdict(store.settings)}
        | {name: r["settings"] for name, r in records.items() if name != "report"},
        **parts,
    )


def report(folder: PathLike) -> Path:
    """Write `report.html`, one self-contained page, and return its path. Runs `log` first if that is still to do."""
    with writing(folder) as run:
        predictions = Predictions.load(run)
        logged = run.stage("log")
        if isinstance(run.store().layout, CoreLayout) and not (logged and run.is_current("log", logged["key"])):
            say(
                "report: making the log with its defaults;"
                " for groups or an expert, run `corejax log` and then this again"
            )
            log(folder)
            run = Run(folder)
        key, page = fingerprint(predictions_key(run), run.stage("log")), run.path / "report.html"
        if run.is_current("report", key):
            say(f"report: {page} is up to date")
        else:
            with run.redoing("report", key, [page.name]):
                write_text(page, _page(run, predictions))
            say(f"report: wrote {page}")
        return page
