"""Macro F1 against labels per class, for the paper's methods, controls and our default.

As in Grant et al. 2024, Table 2 and Figure 6.

python -m experiments.label_efficiency [--sections S --labels L] [--paper]
"""

import argparse

import pandas as pd
from matplotlib.figure import Figure

from corejax.plots import style
from experiments import core_study
from experiments.core_study import DEFAULT, METHODS, SUPERVISED, Study
from experiments.results import mean_and_sd, plot_over_draws, save_figure, write_markdown

_LOOKS = {
    "AE": ("#EE7733", "--"),
    "LGA": ("#EE7733", "-"),
    "SimCLR": ("#332288", "--"),
    "GeoCLR": ("#332288", "-"),
    SUPERVISED: ("#777777", "--"),
    DEFAULT: ("#117733", "-"),
}
_CONTRASTS = [
    ("LGA", "AE"),
    ("LGA", "LGA, shuffled positions"),
    ("LGA", "LGA, student kernel"),
    ("GeoCLR", "SimCLR"),
    ("GeoCLR", "GeoCLR, shuffled positions"),
    (DEFAULT, SUPERVISED),
]


@style()
def _figure(f1: pd.DataFrame) -> Figure:
    figure = Figure((6.5, 3.8))
    axis = figure.subplots()
    for method in filter(f1.__contains__, _LOOKS):
        plot_over_draws(axis, f1[method], "per_class", *_LOOKS[method])
    counts = f1.index.unique("per_class")
    axis.set(xscale="log", xlabel="Labels per class", ylabel="Macro F1 on held-out blocks", ylim=(0, 1))
    axis.set_xticks(counts, counts)
    figure.legend(loc="outside right upper", handlelength=3.5)
    return figure


def experiment(study: Study) -> None:
    """Write label_efficiency.csv, .md and .png."""
    cells = pd.MultiIndex.from_product([study.args.per_class, range(study.args.draws)], names=["per_class", "draw"])
    f1 = pd.DataFrame(
        {method: [study.metrics(method, *cell)["macro_f1"] for cell in cells] for method in study.args.methods},
        cells,
    )
    gains = pd.DataFrame({f"{a} over {b}": f1[a] - f1[b] for a, b in _CONTRASTS if a in f1 and b in f1}, cells)
    f1.round(4).to_csv(study.out / "label_efficiency.csv")
    tables = {study.caption("Macro F1, mean ± SD over draws"): f1.groupby("per_class").agg(mean_and_sd)}
    if len(gains.columns):
        tables["**Differences within each draw.**"] = gains.groupby("per_class").agg(mean_and_sd, "+")
    by_method = {caption: table.T.rename_axis("Labels per class") for caption, table in tables.items()}
    write_markdown(study.out / "label_efficiency.md", by_method)
    save_figure(_figure(f1), study.out / "label_efficiency.png")


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__)
    options.add_argument("--per-class", type=int, nargs="+", default=[3, 10, 30, 100, 200, 300])
    methods = [*METHODS, SUPERVISED, DEFAULT]
    options.add_argument("--methods", nargs="+", choices=methods, default=methods, metavar="METHOD")
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
