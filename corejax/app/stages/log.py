"""`corejax log`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.results import Metrics, predictions_key, read_predictions
from corejax.app.runner import Stage
from corejax.classifier.predictions import Predictions
from corejax.core.groups import Expert, GroupLog, Groups, Logs, correlations, group_f1, read_expert, resolve_groups
from corejax.core.profiles import class_profiles, doubtful_intervals, intervals_of_most, recovery_table
from corejax.core.review import places_to_review
from corejax.data.layout import CoreLayout, Layout
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, safe_file_names, write_json, write_text
from corejax.io.las import las_text
from corejax.io.tables import Table, write_table
from corejax.io.units import in_unit
from corejax.progress import say
from corejax.settings.core import LogSettings

_KEPT_EXPERT = "classifier/expert.json"
_STRIPLOG_HEADINGS = ["top", "base", "component lithology"]
_VERSION = 3  # of the way that logs are made: those of an earlier one are not current


@dataclass(frozen=True)
class Comparison:
    """The groups of classes to log, and an expert's intervals with their shares of each group."""

    groups: Groups
    expert_table: Table | None
    expert: Expert | None


def with_groups(choices: Choices, groups: Mapping[str, Sequence[str]] | None, expert: PathLike | None) -> Choices:
    """The log's choices, with the two that are not settings."""
    lists = {name: [entries] if isinstance(entries, str) else list(entries) for name, entries in (groups or {}).items()}
    return choices.adding(groups=lists, expert=expert and Path(expert).name)


def _expert_table(run: Run, tables: InputTables, stage: Stage) -> Table | None:
    """The one that the command was given, or else the run's copy of the last one."""
    if (table := tables.table(stage)) or "expert" not in stage.options:
        return table
    return Table.from_json(run.intact(_KEPT_EXPERT, "give `expert` again, or `forget` expert"))


def read_comparison(run: Run, tables: InputTables, stage: Stage, layout: Layout, classes: list[str]) -> Comparison:
    """Check the groups and the expert's table against a run's core and classes."""
    table = _expert_table(run, tables, stage)
    if not (table or "groups" in stage.options):
        return Comparison({}, None, None)
    if not isinstance(layout, CoreLayout):
        raise CorejaxError("located images have no downhole log; leave out `groups` and `expert`")
    try:
        groups = resolve_groups(stage.options.get("groups"), classes, bool(table))
        if not table:
            return Comparison(groups, None, None)
        expert = read_expert(table, groups, layout.sections, tables.hole)
    except CorejaxError as error:
        if not (recalled := [name for name in ("groups", "expert") if name in stage.recalled]):
            raise
        names, flags = " and ".join(f"`{name}`" for name in recalled), " ".join(f"`forget` {name}" for name in recalled)
        raise CorejaxError(f"{error}. The run remembers {names}; give `corejax log` new ones, or {flags}") from None
    return Comparison(groups, table.with_intervals(expert.intervals), expert)


def review_of(record: LabelRecord, layout: CoreLayout, predictions: Predictions) -> pd.DataFrame:
    """The contents of `review.csv`, in metres."""
    label_ids = record.labels.by_patch(len(layout.cells), predictions.classes)
    return places_to_review(
        layout, predictions.classes, label_ids, predictions.held_out_ids, predictions.class_ids, predictions.confidence
    )


def _write_groups(folder: Path, logs: list[GroupLog], groups: Groups, metrics: Metrics) -> None:
    write_table(folder / "groups.csv", pd.concat([hole.table() for hole in logs]))
    experts = [hole.expert for hole in logs if hole.expert]
    rows = correlations([hole.ours for hole in logs], experts) if experts else []
    write_json(folder / "groups.json", {"groups": groups, "f1": group_f1(metrics, groups), "correlations": rows})
    for row in rows:
        result = "undefined" if row["r"] is None else f"r = {row['r']:.2f}, p = {row['p']:.2g}"
        say(f"log: {row['group']} against the expert over {row['window_m']:g} m: {result}, n = {row['n']:,}")


def _write_logs(folder: Path, logs: Logs, layout: CoreLayout, predictions: Predictions, unit: str) -> None:
    intervals = [in_unit(own, unit) for own in logs.intervals]
    write_table(folder / "log.csv", logs.table())
    write_table(folder / "intervals.csv", pd.concat(intervals))
    write_table(folder / "coverage.csv", pd.concat([profile.coverage_table() for profile in logs.profiles]))
    write_table(folder / "doubtful.csv", in_unit(doubtful_intervals(layout, predictions.confidence), unit))
    write_table(folder / "unfamiliar.csv", in_unit(intervals_of_most(layout, predictions.is_unfamiliar), unit))
    write_table(folder / "recovery.csv", in_unit(recovery_table(layout), unit))
    stems = safe_file_names(profile.hole for profile in logs.profiles)
    for stem, profile, own in zip(stems, logs.profiles, intervals, strict=True):
        write_text(
            folder / f"{stem}.las", las_text(profile.hole, profile.shares, profile.edges, unit, profile.recovery)
        )
        write_table(folder / f"{stem}.striplog.csv", own.iloc[:, 1:].set_axis(_STRIPLOG_HEADINGS, axis=1))


def log_stage(run: Run, tables: InputTables, choices: Choices, is_quiet: bool = False) -> Logs:
    """Write the logs, on the first host. If they are current it says so, unless `is_quiet`."""
    if not isinstance(layout := run.store.layout, CoreLayout):
        raise CorejaxError(f"{run.path} holds located images, which have no downhole log; go on to `corejax report`")
    stage, (predictions, metrics) = Stage(run, "log", choices), read_predictions(run)
    settings, comparison = stage.settings(LogSettings), read_comparison(run, tables, stage, layout, predictions.classes)
    groups, expert = comparison.groups, comparison.expert
    profiles = class_profiles(layout, predictions.class_ids, predictions.classes, settings.bin_mm, unit=run.depth_unit)
    group_logs = [GroupLog.of(profile, groups, expert, settings.smooth_m) for profile in profiles if groups]
    logs = Logs(
        profiles, group_logs, [profile.intervals(settings.min_thickness_m) for profile in profiles], groups, expert
    )

    def write(folder: Path) -> None:
        _write_logs(folder, logs, layout, predictions, run.depth_unit)
        write_table(folder / "review.csv", in_unit(review_of(LabelRecord(run), layout, predictions), run.depth_unit))
        if expert and expert.ungrouped:
            say(f"log: the expert's labels {', '.join(expert.ungrouped)} are in no group, and count as none of any")
        if groups:
            _write_groups(folder, logs.group_logs, groups, metrics)

    record = {"settings": settings.values(), "groups": groups, "compared": list(expert.shares) if expert else []}
    is_current = stage.is_current(
        predictions_key(run),
        record,
        list(groups),
        [_VERSION, run.depth_unit],
        expert and expert.intervals.to_csv() + expert.shares.to_csv(),
    )
    if is_current and is_quiet:
        return logs
    if comparison.expert_table:
        run.keep(_KEPT_EXPERT, comparison.expert_table.to_json())
    stage.remember()
    if not expert:
        (run.path / _KEPT_EXPERT).unlink(missing_ok=True)
    if is_current:
        say("log: up to date")
    else:
        stage.commit(write, **record)
        say(f"log: wrote {run.path / 'log.csv'}, intervals.csv and {len(profiles)} LAS file(s)")
    return logs
