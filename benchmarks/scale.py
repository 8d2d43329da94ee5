"""Time every command on a long generated hole and on a tenth of it, with the memory that it needs. Linux only."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corejax
from benchmarks.report import markdown
from corejax.io.files import write_text

_PX_PER_MM = 1.6


def _cost(arguments: str, folder: Path) -> tuple[float, int]:
    """A command's seconds, and its peak of anonymous memory in MiB, which leaves out the page cache."""
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "corejax", *shlex.split(arguments)], cwd=folder, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"corejax {arguments} failed")
    return time.perf_counter() - started, peak // 1024


def _stages(length_m: float, folder: Path) -> dict[str, tuple[float, int]]:
    corejax.generate_hole(folder, length_m, _PX_PER_MM)
    steps = f"--steps {max(round(length_m), 1)}"  # so that training grows with the hole too
    commands = [
        "--help",
        "ingest sections.csv --out run",
        f"pretrain run --init random --input-px 16 {steps}",
        "classify run --labels labels.csv",
        "suggest run --out next.csv",
        "predict run sections.csv --out predicted",
        f"finetune run {steps}",
        "log run --expert expert.csv --group 'altered=alteration zone'",
        "report run",
    ]
    return {command.split()[0]: _cost(command, folder) for command in commands}


def main() -> None:
    """Write and print scale.md."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--length-m", type=float, default=400, help="2,000 patches a metre (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    args = parser.parse_args()
    lengths = args.length_m / 10, args.length_m
    with tempfile.TemporaryDirectory() as scratch:
        _stages(1, Path(scratch, "warm-up"))  # so that neither hole is charged for all the compiling
        short, long = (_stages(length, Path(scratch, str(length))) for length in lengths)
    header = ["Command", *(f"{length:g} m, {unit}" for unit in ("s", "MiB") for length in lengths)]
    lines = [
        [f"`{name}`", f"{short[name][0]:.1f}", f"{long[name][0]:.1f}", f"{short[name][1]:,}", f"{long[name][1]:,}"]
        for name in short
    ]
    write_text(args.out / "scale.md", text := markdown(header, lines))
    print(text)


if __name__ == "__main__":
    main()
