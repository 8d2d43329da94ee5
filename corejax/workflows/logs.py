"""`corejax log`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from corejax.classifier.metrics import group_f1
from corejax.data.files import PathLike, fingerprint, replacing, safe_file_names, write_json, write_text
from corejax.data.layout import CoreLayout
from corejax.data.tables import ColumnChoices, read_table, write_table
from corejax.downhole import groups as grouping
from corejax.downhole.las import las_text
from corejax.downhole.profiles import Profile, class_profiles, doubtful_intervals
from corejax.errors import CorejaxError
from corejax.progress import say
from corejax.settings import LogSettings
from corejax.workflows.folder import Run, writing
from corejax.workflows.predictions import Predictions, predictions_key

_EXPERT = "classifier/expert.npz"


@dataclasses.dataclass(frozen=True)
class GroupLog:
    """One hole's class groups, as counted and as running means, beside the expert's."""

    ours: Profile
    expert: Profile | None
    smooth_m: float

    def curves(self) -> dict[str, pd.DataFrame]:
        """Each kind of curve, by the words that follow a group's name in `groups.csv`."""
        smooth = grouping.running_mean(self.ours, self.smooth_m)
        compared = list(self.expert.shares) if self.expert and self.expert.shares.shape[1] > 1 else list(smooth)
        curves = {"": self.ours.shares, " running mean": smooth}
        if (rescaled := grouping.rescaled(smooth[compared])).shape[1] > 1:
            curves[" rescaled"] = rescaled
        if self.expert:
            curves |= {
                " expert": self.expert.shares,
                " expert running mean": grouping.running_mean(self.expert, self.smooth_m),
            }
        return curves

    def table(self) -> pd.DataFrame:
        """Its rows of `groups.csv`."""
        return self.ours.with_shares(
            pd.concat([c.add_suffix(kind) for kind, c in self.curves().items()], axis=1)
        ).table()


def _group_logs(
    profiles: list[Profile], groups: grouping.Groups, experts: list[Profile] | None, smooth_m: float
) -> list[GroupLog]:
    if not groups:
        return []
    return [
        GroupLog(grouping.group_profile(p, groups), experts[i] if experts else None, smooth_m)
        for i, p in enumerate(profiles)
    ]


def saved_logs(run: Run, layout: CoreLayout, predictions: Predictions) -> tuple[list[Profile], list[GroupLog]]:
    """The logs that the `log` stage last wrote."""
    record, experts = run.require("log"), None
    settings = LogSettings(**record["settings"])
    profiles = class_profiles(layout, predictions.class_ids, predictions.classes, settings.bin_mm)
    if record["compared"]:
        with np.load(run.path / _EXPERT) as arrays:
            experts = [
                p.with_shares(pd.DataFrame(arrays[f"arr_{i}"], columns=record["compared"]))
                for i, p in enumerate(profiles)
            ]
    return profiles, _group_logs(profiles, record["groups"], experts, settings.smooth_m)


def _write_groups(run: Run, logs: list[GroupLog], groups: grouping.Groups, metrics: dict[str, Any]) -> None:
    write_table(run.path / "groups.csv", pd.concat([hole.table() for hole in logs]))
    experts = [hole.expert for hole in logs if hole.expert]
    correlations = grouping.correlations([hole.ours for hole in logs], experts) if experts else []
    write_json(
        run.path / "groups.json", {"groups": groups, "f1": group_f1(metrics, groups), "correlations": correlations}
    )
    if experts:
        with replacing(run.path / _EXPERT) as file:
            np.savez(file, *(expert.shares.to_numpy() for expert in experts))
    for row in correlations:
        result = "undefined" if row["r"] is None else f"r = {row['r']:.2f}, p = {row['p']:.2g}"
        say(f"log: {row['group']} against the expert over {row['window_m']:g} m: {result}, n = {row['n']:,}")


def log(
    folder: PathLike,
    expert: PathLike | None = None,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    hole: str | None = None,
    columns: ColumnChoices = None,
    **options: Any,
) -> pd.DataFrame:
    """Write `log.csv`, `intervals.csv`, `doubtful.csv` and a LAS file for each hole. Returns the table in `log.csv`.

    Args:
        folder: a run that has been through `classify`.
        expert: a table of intervals with percentages or classes, to compare with.
        groups: named groups of classes, as in {"altered": ["alteration zone"]}, for `groups.csv` and
            `groups.json`. With an expert and no groups, each class is a group.
        hole: the hole that `expert` is about, if it has no such column.
        columns: which heading of `expert` is meant, as in {"top": "Top Depth [m]"}.
        options: fields of `corejax.settings.LogSettings`.
    """
    settings = LogSettings.build(**options)
    with writing(folder) as run:
        if not isinstance(layout := run.store().layout, CoreLayout):
            raise CorejaxError(f"{folder} holds located images, which have no downhole log; go on to `corejax report`")
        predictions = Predictions.load(run)
        profiles = class_profiles(layout, predictions.class_ids, predictions.classes, settings.bin_mm)
        named = grouping.resolve_groups(groups, predictions.classes, bool(expert))
        experts, compared, expert_key = None, [], None
        if expert:
            intervals, shares = grouping.read_expert(read_table(expert, columns), named, layout.sections, hole)
            experts = [grouping.expert_profile(profile, intervals, shares) for profile in profiles]
            compared, expert_key = list(shares), intervals.to_csv() + shares.to_csv()
        record = {"settings": dataclasses.asdict(settings), "groups": named, "compared": compared}
        key, table = (
            fingerprint(predictions_key(run), record, list(named), expert_key),
            pd.concat([p.table() for p in profiles], ignore_index=True),
        )
        if run.is_current("log", key):
            say("log: up to date")
            return table
        las_files = [f"{stem}.las" for stem in safe_file_names(profile.hole for profile in profiles)]
        extra = ["groups.csv", "groups.json"] * bool(named) + [_EXPERT] * bool(expert)
        with run.redoing("log", key, ["log.csv", "intervals.csv", "doubtful.csv", *las_files, *extra], **record):
            write_table(run.path / "log.csv", table)
            write_table(run.path / "intervals.csv", pd.concat([profile.intervals() for profile in profiles]))
            write_table(run.path / "doubtful.csv", doubtful_intervals(layout, predictions.confidence))
            for name, profile in zip(las_files, profiles, strict=True):
                write_text(run.path / name, las_text(profile))
            if named:
                _write_groups(run, _group_logs(profiles, named, experts, settings.smooth_m), named, predictions.metrics)
        say(f"log: wrote {run.path / 'log.csv'}, intervals.csv and {len(las_files)} LAS file(s)")
        return table
