"""Plots, as data URIs. They are SVG with real text, so any name shows as it was typed."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from corejax.core.profiles import Profile
from corejax.plots.colours import class_colours
from corejax.plots.pictures import data_uri

_MOST_ROWS = 700  # a longer log is averaged down to about the screen's resolution
_STYLE: dict[Any, Any] = {
    "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "corejax", "font.size": 9, "axes.titlesize": 9,
    "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True, "legend.frameon": False,
}  # fmt: skip


@contextlib.contextmanager
def style() -> Iterator[None]:
    """The look of every plot. The browser draws the text, so glyphs that Matplotlib lacks do not matter."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", dpi=150, metadata={"Date": None})
    return data_uri(content.getvalue(), "svg+xml")


def _coarse(profile: Profile, shares: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """At most `_MOST_ROWS` bins: their edges and mean shares."""
    step = -(-len(shares) // _MOST_ROWS)
    return np.append(profile.edges[:-1:step], profile.edges[-1]), shares.groupby(np.arange(len(shares)) // step).mean()


def _tracks(profile: Profile, widths: list[float], width_in: float) -> tuple[Figure, Any]:
    figure = Figure((width_in, 8))
    axes = figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
    axes[0].set(ylim=(profile.edges[-1], profile.edges[0]), ylabel=f"Depth ({profile.unit})")
    return figure, axes


def _title(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=4, placeholder="…")


@style()
def group_tracks(profile: Profile, curves: dict[str, pd.DataFrame]) -> str:
    """`group_figure`, for a page."""
    return _svg(group_figure(profile, curves))


@style()
def group_figure(profile: Profile, curves: dict[str, pd.DataFrame]) -> Figure:
    """A track for each group: its share, its running mean (rescaled where it can be) and the expert's."""
    groups, (ours, _, _, _, _, _, expert) = list(profile.shares), class_colours(7)
    figure, axes = _tracks(profile, [1] * len(groups), min(11.5, 2.6 * len(groups) + 1))
    for axis, group in zip(axes, groups, strict=True):
        smooth = " rescaled" if group in curves.get(" rescaled", []) else " running mean"
        lines = [
            ("", "as counted", {"color": "#bbbbbb", "linewidth": 0.5}),
            (" expert", "expert", {"color": expert, "linewidth": 0.6}),
            (smooth, "running mean" + ", rescaled" * (smooth == " rescaled"), {"color": ours, "linewidth": 1.8}),
            (" expert running mean", "expert's running mean", {"color": expert, "linewidth": 1.8, "linestyle": "--"}),
        ]
        for kind, label, look in lines:
            if group in curves.get(kind, []):
                edges, shares = _coarse(profile, curves[kind][[group]])
                axis.plot(100 * shares[group], (edges[:-1] + edges[1:]) / 2, label=label, **look)
        axis.set(title=_title(group, 22), xlim=(-2, 102), xlabel="%")
    entries = {line.get_label(): line for axis in axes for line in axis.lines}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(len(entries), len(groups) + 1))
    return figure


@style()
def class_map(table: pd.DataFrame, class_ids: np.ndarray, colours: list[str]) -> str:
    """Located images from above, coloured by class."""
    figure = Figure((9, 7))
    axis = figure.subplots()
    size = float(np.clip(60_000 / len(table), 1, 80))
    is_degrees = "latitude" in table
    x, y = (table.longitude, table.latitude) if is_degrees else (table.x_m, table.y_m)
    x = x % 360 if is_degrees and np.ptp(x % 360) < np.ptp(x) - 1e-6 else x  # across the date line
    order = np.random.default_rng(0).permutation(len(table))  # or a table's last class would cover the others
    fills = to_rgba_array(colours)[class_ids[order]]
    axis.scatter(x.iloc[order], y.iloc[order], size, fills, marker="s", linewidths=0, rasterized=True)
    if is_degrees:
        axis.set(xlabel="Longitude (°)", ylabel="Latitude (°)", aspect=1 / max(np.cos(np.radians(y.mean())), 0.05))
    else:
        axis.set(xlabel="East (m)", ylabel="North (m)", aspect="equal")
    return _svg(figure)


@style()
def training_curves(history: list[dict[str, float]], along: str = "step") -> str:
    """Each logged figure, with its validation twin if it has one."""
    rows, colours = pd.DataFrame(history).set_index(along), class_colours(7)
    names = [name for name in rows if name not in ("step", "epoch", "spread") and not name.startswith("validation_")]
    figure = Figure((min(4.5 * len(names), 11.5), 2.8))
    for axis, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axis.plot(rows[name], ".-" if len(rows) < 30 else "-", color=colours[0], label="training")
        if f"validation_{name}" in rows:
            axis.plot(rows[f"validation_{name}"], ".--", color=colours[6], label="validation")
            axis.legend()
        axis.set(
            xlabel=along.replace("_", " ").capitalize(), ylabel=name.replace("_", " ").capitalize().replace("f1", "F1")
        )
    return _svg(figure)
