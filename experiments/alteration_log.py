"""GeoCLR's log of class groups against an expert's (Grant et al. 2024, Table 4 and Figures 8 to 10).

    python -m experiments.alteration_log [--sections S --labels L --expert E --group NAME=CLASS,CLASS] [--paper]

Each block of the log is predicted by a model that saw no label in or near it: the SVM, or with --finetune or
--paper the fine-tuned network.
"""

import argparse
import dataclasses
import functools
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from corejax import CorejaxError
from corejax.core import (
    LOG_GROUPS,
    GroupLog,
    class_profiles,
    correlations,
    expert_profile,
    group_profile,
    read_expert,
    resolve_groups,
)
from corejax.data import CoreLayout, class_key
from corejax.io import read_table
from corejax.plots import class_colours, group_figure, mosaic, style
from experiments import core_study
from experiments.core_study import FOLDS, Study
from experiments.results import mean_and_sd, remembered, save_figure, write_markdown

_SHOWN_ROWS = 100


def _held_out_classes(study: Study, draw: int) -> np.ndarray:
    model = "GeoCLR", study.args.per_class, draw, study.args.finetune or study.args.paper
    fold_ids, class_ids = study.fold_ids(draw), np.zeros(len(study.store), int)

    def predict(held_out: np.ndarray, folder: Path) -> list[int]:
        return study.predict(*model, held_out, np.flatnonzero(held_out), folder).tolist()

    for fold in range(FOLDS):
        key = ["log", fold, *study.result_key(*model)]
        class_ids[fold_ids == fold] = remembered(study.out, key, functools.partial(predict, fold_ids == fold))
    return class_ids


@style()
def _section_figure(study: Study, layout: CoreLayout, class_ids: np.ndarray, log: GroupLog) -> Figure:
    """A length of core, its class map and both overlaid (Figure 8), beside its groups' shares (Figure 9)."""
    assert log.expert
    candidates = layout.sections[(layout.sections.hole == log.ours.hole) & (layout.sections.patches > 0)]
    section = candidates.iloc[len(candidates) // 2]
    ids = np.flatnonzero((layout.section_ids == section.name) & (layout.cells[:, 0] < _SHOWN_ROWS))
    shape, colours = (min(section.rows, _SHOWN_ROWS), section["columns"]), class_colours(len(study.labels.classes))
    core = mosaic(study.store.patches[ids], layout.cells[ids], shape)
    classes = mosaic((255 * to_rgba_array(colours))[class_ids[ids], None, None, :3], layout.cells[ids], shape)
    top_m, bottom_m = section.top_m, section.top_m + shape[0] * layout.patch_mm / 1000
    figure = Figure((11, 7))
    axes = figure.subplots(1, 3 + log.expert.shares.shape[1], sharey=True)
    for axis, title, layers in zip(
        axes, ["Core", "Classes", "Overlaid"], [[core], [classes], [core, classes]], strict=False
    ):
        for layer, alpha in zip(layers, [1, 0.35], strict=False):
            axis.imshow(layer, alpha=alpha, extent=(0, 1, bottom_m, top_m), aspect="auto")
        axis.set(title=title, xticks=[])
    shown = (log.ours.centres_m > top_m) & (log.ours.centres_m < bottom_m)
    for axis, group in zip(axes[3:], log.expert.shares, strict=True):
        axis.plot(
            100 * log.ours.shares[group][shown],
            log.ours.centres_m[shown],
            color=colours[0],
            linewidth=1,
            label="GeoCLR",
        )
        axis.plot(100 * log.expert.shares[group][shown], log.ours.centres_m[shown], color="#CC6677", label="expert")
        axis.axvline(
            100 * log.ours.shares[group][shown].mean(),
            color=colours[0],
            linestyle="--",
            linewidth=1,
            label="GeoCLR's mean",
        )
        axis.set(title=group, xlabel="%", xlim=(-2, 102))
    axes[0].set(ylabel="Depth (m)", ylim=(bottom_m, top_m))
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours, study.labels.classes, strict=True)]
    figure.legend(handles=[*keys, *axes[-1].lines], loc="outside right upper")
    return figure


def experiment(study: Study) -> None:
    """Write alteration_log.csv, .md and .png, and alteration_section.png."""
    args, layout, classes = study.args, study.store.layout, study.labels.classes
    if not isinstance(layout, CoreLayout):
        raise CorejaxError(f"{args.sections} lists located images, which have no downhole log; give core sections")
    groups = resolve_groups(study.groups or (LOG_GROUPS if study.generated else {}), classes, True)
    table = read_table(args.expert or (study.generated.expert if study.generated else args.labels))
    if table.has("label"):
        ignored = table.cells[table.place("label")].map(class_key).isin(map(class_key, args.ignore))
        table = dataclasses.replace(table, cells=table.cells[~ignored])
    expert, rows = read_expert(table, groups, layout.sections, None), []
    for draw in reversed(range(args.draws)):
        class_ids = _held_out_classes(study, draw)
        ours = [group_profile(profile, groups) for profile in class_profiles(layout, class_ids, classes, 10)]
        experts = [expert_profile(profile, expert) for profile in ours]
        rows = [{"draw": draw, **row} for row in correlations(ours, experts)] + rows
    results = pd.DataFrame(rows).astype({"r": float, "p": float})
    results.to_csv(study.out / "alteration_log.csv", index=False, float_format="%.4g")
    cells = results.groupby(results.group + ", " + results.window_m.map("{:g} m".format), sort=False)
    summary = pd.DataFrame(
        {
            "Pearson r": cells.r.agg(mean_and_sd),
            "Largest p": cells.p.max().map(lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}", na_action="ignore"),
            "n": cells.n.first(),
        }
    )
    write_markdown(
        study.out / "alteration_log.md",
        {study.caption("Agreement with the expert, mean ± SD over draws"): summary.rename_axis("Group, window")},
    )
    log = GroupLog.of(class_profiles(layout, class_ids, classes, 10)[0], groups, expert, 4.0)  # the figures show draw 0
    save_figure(_section_figure(study, layout, class_ids, log), study.out / "alteration_section.png")
    save_figure(group_figure(log.ours, log.curves()), study.out / "alteration_log.png")


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__)
    options.add_argument(
        "--expert", type=Path, help="the expert's intervals (default: the generated truth, or the labels)"
    )
    options.add_argument("--per-class", type=int, default=300)
    options.add_argument("--finetune", action="store_true", help="log with the fine-tuned network")
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
