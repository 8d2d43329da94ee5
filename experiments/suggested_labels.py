"""Macro F1 against the number of labels, for suggested and for random patches.

    python -m experiments.suggested_labels [--sections S --labels L]

The known labels answer in place of a person. Patches are only offered clear of the held-out blocks.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from corejax.classifier import PatchFeatures, macro_f1, quick_model, suggest_patches
from corejax.plots import style
from experiments import core_study, variants
from experiments.core_study import Study
from experiments.results import mean_and_sd, plot_over_draws, remembered, save_figure, write_markdown

_ROUND = 15  # labels between two fits
_REPORTED = [30, 60, 105, 150, 210, 300]


def curve(study: Study, features: PatchFeatures, suggested: bool, draw: int, _: Path | None = None) -> list[float]:
    """Macro F1 at each of the reported numbers of labels."""
    clear, scored = study.split(draw)
    offered = study.labels.patch_ids[clear[study.labels.patch_ids]]
    at_random, labelled, model, scores = np.random.default_rng(draw).permutation(offered), np.empty(0, int), None, []
    for count in range(_ROUND, _REPORTED[-1] + 1, _ROUND) if suggested else _REPORTED:
        labelled = (
            np.append(labelled, suggest_patches(features, labelled, model, _ROUND, draw, offered))
            if suggested
            else at_random[:count]
        )
        model = quick_model(features, study.labels.subset(np.isin(study.labels.patch_ids, labelled)))
        if count in _REPORTED:
            scores.append(macro_f1(scored.class_ids, model.predict(features, scored.patch_ids)[0]) if model else 0.0)
    return scores


@style()
def _figure(f1: pd.DataFrame) -> Figure:
    figure = Figure((5.5, 3.4))
    axis = figure.subplots()
    for name, colour, line in [("Suggested", "#332288", "-"), ("Random", "#CC6677", "--")]:
        plot_over_draws(axis, f1[name], "labels", colour, line)
    axis.set(xlabel="Labels", ylabel="Macro F1 on held-out blocks", ylim=(0, 1), xlim=(0, None))
    axis.legend(loc="lower right")
    return figure


def experiment(study: Study) -> None:
    """Write suggested_labels.csv, .md and .png."""
    features, draws = study.features_of(variants.embeddings(study, {})), range(study.args.draws)

    def scores(suggested: bool) -> np.ndarray:
        curves = [
            remembered(
                study.out, [study.key, "curve", suggested, d], functools.partial(curve, study, features, suggested, d)
            )
            for d in draws
        ]
        return np.ravel(curves)

    f1 = pd.DataFrame(
        {"Suggested": scores(True), "Random": scores(False)},
        pd.MultiIndex.from_product([draws, _REPORTED], names=["draw", "labels"]),
    )
    f1.round(4).to_csv(study.out / "suggested_labels.csv")
    caption = f"**Macro F1, mean ± SD over {len(draws)} draws.**"
    write_markdown(
        study.out / "suggested_labels.md", {caption: f1.groupby("labels").agg(mean_and_sd).T.rename_axis("Labels")}
    )
    save_figure(_figure(f1), study.out / "suggested_labels.png")


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__, of_the_paper=False)
    options.set_defaults(draws=12, out=Path("runs/default"))
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
