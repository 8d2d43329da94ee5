"""Keeping an experiment's results, so that it resumes, and writing its tables and figures."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import corejax
from corejax.io import fingerprint, read_json, write_json, write_text


def remembered(folder: Path, key: Any, compute: Callable[[Path], Any]) -> Any:
    """`compute(checkpoint_folder)`, run only if this release has saved no result under this key."""
    path = folder / "results" / f"{fingerprint(corejax.__version__, key)}.json"
    if not path.exists():
        write_json(path, {"key": key, "result": compute(path.with_suffix(""))})
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    return read_json(path)["result"]


def mean_and_sd(values: pd.Series, sign: str = "") -> str:
    """As in `0.61 ± 0.02`."""
    values = values.dropna().astype(float)
    return f"{values.mean():{sign}.2f} ± {values.std(ddof=min(1, len(values) - 1)):.2f}" if len(values) else "–"


def write_markdown(path: Path, tables: dict[str, pd.DataFrame]) -> None:
    """Write and print tables under their captions."""
    lines = []
    for caption, table in tables.items():
        cells = [
            [table.index.name or "", *table.columns],
            ["---"] * (table.shape[1] + 1),
            *table.fillna("–").itertuples(),
        ]
        lines += [
            caption,
            "",
            *("| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in cells),
            "",
        ]
    write_text(path, "\n".join(lines))
    print("\n".join(lines))


def plot_over_draws(axis: Axes, scores: pd.Series, along: str, colour: str, line: str) -> None:
    """The mean and SD of a named series at each value of one level of its index."""
    mean, sd = scores.groupby(along).mean(), scores.groupby(along).std()
    axis.errorbar(mean.index, mean, sd, color=colour, linestyle=line, marker="o", ms=3, capsize=2, label=scores.name)


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG."""
    figure.savefig(path, dpi=110)
    print(f"wrote {path}")
