"""Time corejax beside PyTorch and lightly, on whichever device is present."""

import argparse
import fnmatch
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.rows import ROWS, Row, variants
from corejax.data.files import write_json, write_text


def _measure(side: str, row: Row, variant: dict[str, Any]) -> dict[str, Any]:
    print(f"{row.name}: {side} {variant or ''}", file=sys.stderr, flush=True)
    request = json.dumps([side, row.function, row.arguments | variant])
    done = subprocess.run([sys.executable, "-m", "benchmarks.measure", request], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{row.name} failed on the side of {side}; are the `bench` extras installed?")
    return json.loads(done.stdout.splitlines()[-1]) | {"variant": variant}


def _compare(row: Row) -> dict[str, Any]:
    ours = _measure("ours", row, {})
    peers = [_measure("peers", row, variant) for variant in variants(row, ours["device"] != "cpu", os.cpu_count() or 1)]
    if (ours["device"] == "cpu") != (peers[0]["device"] == "cpu"):
        sys.exit(f"JAX runs on {ours['device']} and PyTorch on {peers[0]['device']}; install both for the same device")
    return {"row": row.name, "ours": ours, "peers": sorted(peers, key=lambda peer: peer["seconds"][1])}


def _table(results: list[dict[str, Any]]) -> str:
    lines = [
        "| Row | Per second | corejax | Peer | Peer's best setting | Ratio |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for result in results:
        row, ours, peer = ROWS[result["row"]], result["ours"]["seconds"], result["peers"][0]["seconds"]
        rates = [
            f"{row.items / median:,.0f} ± {50 * (high - low) / median:.0f} %" for low, median, high in (ours, peer)
        ]
        variant = result["peers"][0]["variant"]
        setting = [row.peer, "compiled" if variant.get("compiled") else "eager"]
        setting += [f"{variant['workers']} workers"] if "workers" in variant else []
        lines.append(
            f"| {row.name} | {row.unit} | {' | '.join(rates)} | {', '.join(setting)} | **{peer[1] / ours[1]:.2f}×** |"
        )
    return "\n".join(lines) + "\n"


def main() -> None:
    """Run the chosen rows, one timing at a time, and write benchmarks.json and benchmarks.md."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"rows: {', '.join(ROWS)}"
    )
    parser.add_argument("rows", nargs="*", help="names or patterns, such as 'nt-xent-*' (default: the headline rows)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    args = parser.parse_args()
    if unknown := [pattern for pattern in args.rows if not fnmatch.filter(ROWS, pattern)]:
        parser.error(f"no row is called {unknown[0]}")
    chosen = [
        row
        for row in ROWS.values()
        if any(fnmatch.fnmatch(row.name, p) for p in args.rows) or (row.default and not args.rows)
    ]
    results = []
    for row in chosen:
        results.append(_compare(row))
        versions = {name: importlib.metadata.version(name) for name in ("jax", "torch", "lightly")}
        write_json(args.out / "benchmarks.json", {"versions": versions, "cores": os.cpu_count(), "results": results})
        write_text(args.out / "benchmarks.md", _table(results))
    print(_table(results))


if __name__ == "__main__":
    main()
