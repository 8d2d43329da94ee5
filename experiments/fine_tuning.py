"""What fine-tuning on the SVM's pseudo-labels adds, by class group (Grant et al. 2024, Table 3 and Figure 7).

python -m experiments.fine_tuning [--sections S --labels L] [--group NAME=CLASS,CLASS] [--paper]
"""

import argparse
import itertools

import pandas as pd
from matplotlib.figure import Figure

from corejax.core import group_f1, resolve_groups
from corejax.plots import class_colours, style
from experiments import core_study
from experiments.core_study import PAPER_METHODS, SCORE_GROUPS, SUPERVISED, Study
from experiments.results import mean_and_sd, save_figure, write_markdown


@style()
def _figure(final: pd.DataFrame, groups: list[str]) -> Figure:
    counts = final.per_class.unique()
    figure = Figure((5 * len(counts) + 1, 3.4))
    for axis, count in zip(figure.subplots(1, len(counts), sharey=True, squeeze=False)[0], counts, strict=True):
        scores = final[final.per_class == count].groupby("method", sort=False)[groups]
        scores.mean().T.plot.bar(
            ax=axis,
            yerr=scores.std().T,
            color=class_colours(5),
            width=0.8,
            rot=0,
            legend=False,
            error_kw={"linewidth": 0.8},
        )
        axis.set(title=f"Fine-tuned, {count} labels per class", ylabel="Mean F1 on held-out blocks", ylim=(0, 1))
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right upper")
    return figure


def experiment(study: Study) -> None:
    """Write fine_tuning.csv, .md and .png."""
    groups = resolve_groups(study.groups or (SCORE_GROUPS if study.generated else {}), study.labels.classes, False)
    rows = []
    for method, per_class, draw in itertools.product(study.args.methods, study.args.per_class, range(study.args.draws)):
        metrics = study.metrics(method, per_class, draw, finetune=method != SUPERVISED)
        svm = None if method == SUPERVISED else study.metrics(method, per_class, draw)["macro_f1"]
        rows.append(
            {
                "method": method,
                "per_class": per_class,
                "draw": draw,
                "svm": svm,
                "all": metrics["macro_f1"],
                **group_f1(metrics, groups),
            }
        )
    results = pd.DataFrame(rows).astype(dict.fromkeys(["svm", *groups], float))
    results.round(4).to_csv(study.out / "fine_tuning.csv", index=False)
    cells = results.assign(gain=results["all"] - results.svm).groupby(
        results.method + ", " + results.per_class.astype(str), sort=False
    )
    table = pd.DataFrame(
        {
            "SVM": cells.svm.agg(mean_and_sd),
            "Network": cells["all"].agg(mean_and_sd),
            "Gain": cells.gain.agg(mean_and_sd, "+"),
        }
    )
    table = table.join(cells[list(groups)].mean().round(2).add_prefix("F1: ")) if groups else table
    write_markdown(
        study.out / "fine_tuning.md",
        {
            study.caption("Macro F1 before and after fine-tuning, mean ± SD over draws"): table.rename_axis(
                "Method, labels per class"
            )
        },
    )
    save_figure(_figure(results, ["all", *groups]), study.out / "fine_tuning.png")


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__)
    options.add_argument("--per-class", type=int, nargs="+", default=[100, 300])
    methods = [*PAPER_METHODS, SUPERVISED]
    options.add_argument("--methods", nargs="+", choices=methods, default=methods, metavar="METHOD")
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
