"""The tables and the plot of a run."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.rows import Row
from corejax.io.files import write_text

Result = dict[str, Any]


def markdown(header: list[str], lines: list[list[str]]) -> str:
    """A table."""
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *lines])


def _ratio(result: Result) -> float:
    return result["peers"][0]["seconds"][1] / result["ours"]["seconds"][1]


def _rate(row: Row, side: Result) -> str:
    low, median, high = side["seconds"]
    rate = row.items / median
    return f"{rate:,.{0 if rate >= 100 else 1}f} ± {50 * (high - low) / median:.0f} %"


def _setting(row: Row, variant: dict[str, Any]) -> str:
    words = [row.peer] + [("eager", "compiled")[variant["compiled"]] for _ in variant.keys() & {"compiled"}]
    forms = {"bfloat16": "bfloat16", "workers": "{} workers", "batch": "batch {}", "resident": "crops on the device"}
    return ", ".join(words + [form.format(variant[name]) for name, form in forms.items() if name in variant])


def _line(row: Row, result: Result, peak: float) -> list[str]:
    sides = [result["ours"], *result["peers"][:1]]
    cells = [row.name, row.unit, _rate(row, sides[0]), "", "", "", "", ""]
    if result["peers"]:
        target = "" if row.target is None else f"{row.target:.3g}×{'' if _ratio(result) >= row.target else ', missed'}"
        cells[3:7] = _rate(row, sides[1]), _setting(row, sides[1]["variant"]), f"**{_ratio(result):.2f}×**", target
        plain = next(peer for peer in result["peers"] if peer["variant"] == row.variants[0])
        cells[7] = "" if row.variants[0].get("compiled") else f"{plain['seconds'][1] / sides[0]['seconds'][1]:.2f}×"
    compiling = (
        [result["ours"]],
        [p for p in result["peers"] if p["variant"].get("compiled") == sides[-1]["variant"].get("compiled")],
    )
    return cells + [
        " / ".join(f"{side['peak_mib']:,}" for side in sides),
        " / ".join(
            f"{max(max(s['first_call_s'] - s['seconds'][1] for s in group), 0):.0f}" for group in compiling if group
        ),
        " / ".join(
            f"{100 * result['operations'] / side['seconds'][1] / peak:.0f}" for side in sides if result["operations"]
        ),
    ]


def _plot(results: list[Result], rows: dict[str, Row], title: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 1.2 + 0.21 * len(results)), layout="constrained")
    axis, ratios = figure.subplots(), list(map(_ratio, results))
    colours = ["#2a7f62" if ratio >= 1 else "#b5483a" for ratio in ratios]
    axis.barh([result["row"] for result in results], [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    targets = [(target, i) for i, result in enumerate(results) if (target := rows[result["row"]].target)]
    if targets:
        axis.plot(*zip(*targets, strict=True), "k|", ms=10, mew=1.5, label="target")
        axis.legend(loc="upper right")
    axis.axvline(1, color="grey", lw=0.8)
    axis.set(xscale="log", xlabel="corejax's speed over its peer's best", title=title, ylim=(len(results) - 0.4, -0.6))
    ticks = [tick for tick in (0.25, 0.5, 1, 2, 4, 10, 20, 50, 100) if axis.get_xlim()[0] <= tick <= axis.get_xlim()[1]]
    axis.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axis.minorticks_off()
    values = axis.secondary_yaxis("right")
    values.set_yticks(range(len(ratios)), [f"{ratio:.2f}×" for ratio in ratios])
    figure.savefig(path, dpi=100)


def _heading(run: dict[str, Any], machine: str) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = ["**A rehearsal of an accelerator's code on a CPU: the times mean nothing.**"] * run["rehearsal"]
    lines += [f"**Failed:** {fault}" for found in run["checks"] for fault in found["faults"]]
    lines += [f"**Failed:** the row {result['row']}" for result in run["failed"]]
    lines.append(
        f"{machine}; {versions}. The matrix-product peak is {run['peak_flops'] / 1e9:,.0f} GFLOP/s."
        f" The run took {run['seconds']:,.0f} s."
    )
    return "".join(f"{line}\n\n" for line in lines + [text for found in run["checks"] for text in found["findings"]])


def write_report(run: dict[str, Any], rows: dict[str, Row], out: Path) -> str:
    """Write benchmarks.md and benchmarks.png, and return the text."""
    machine = f"{run['device']}, {run['cores']} cores"
    header = [
        "Row",
        "Per second",
        "corejax",
        "Peer",
        "Peer's best setting",
        "Ratio",
        "Target",
        "Over its default",
        "Peak MiB",
    ]
    header += [] if run["together"] else ["Compile s", "% of peak"]  # sides that compile together slow each other
    timed = [_line(rows[result["row"]], result, run["peak_flops"])[: len(header)] for result in run["results"]]
    parity = [
        [check, name, *(f"{error:.0e}" if error else "0" for error in errors)]
        for found in run["checks"]
        for check, quantities in found["parity"].items()
        for name, errors in quantities.items()
    ]
    text = _heading(run, machine) + markdown(header, timed)
    text += "\n" + markdown(["Parity", "Of", "corejax's error", "The peer's"], parity) if parity else ""
    write_text(out / "benchmarks.md", text)
    if compared := [result for result in run["results"] if result["peers"]]:
        _plot(compared, rows, f"{machine}, jax {run['versions']['jax']}", out / "benchmarks.png")
    return text
