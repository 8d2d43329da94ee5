"""Time corejax beside its peers, on whichever device is present."""

import argparse
import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.compare import compare
from benchmarks.inputs import SCRATCH
from benchmarks.report import write_report
from benchmarks.rows import Row, all_rows
from corejax.data.files import write_json

_HEADLINES = ["nt-xent-1500", "affinity-kl-1500", "pretrain-32px", "step-resnet18-32px", "embed-32px"]
_LIBRARIES = ("jax", "torch", "lightly")


def _parity() -> dict:
    print("parity checks", file=sys.stderr, flush=True)
    done = subprocess.run([sys.executable, "-m", "benchmarks.parity"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\nthe two sides do not compute the same things, so nothing was timed")
    return json.loads(done.stdout.splitlines()[-1])


def _peak(size: int) -> tuple[str, float]:
    """The device, and the operations a second of the faster side's matrix product."""
    result = compare(Row("matmul", "matmul", {"size": size}, 1, "products", "PyTorch", ({},)))
    return result["ours"]["device"], 2 * size**3 / min(
        side["seconds"][0] for side in (result["ours"], *result["peers"])
    )


def main() -> None:
    """Check parity, run the chosen rows, and write benchmarks.json, benchmarks.md and benchmarks.png."""
    names, cores = list(all_rows(False, 1)), len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"rows: {', '.join(names)}"
    )
    parser.add_argument("rows", nargs="*", default=_HEADLINES, help="names or patterns; '*' is all (default: five)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    parser.add_argument("--cached", action="store_true", help="let both sides reuse what earlier runs compiled")
    args = parser.parse_args()
    if unknown := [pattern for pattern in args.rows if not fnmatch.filter(names, pattern)]:
        parser.error(f"no row is called {unknown[0]}")
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        parser.error('the peers are missing; run pip install ".[bench]"')
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sides share a GPU's memory
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # the peers use one
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[SCRATCH] = scratch
        parity, (device, peak) = _parity(), _peak(4096)
        versions, rows = (
            {name: importlib.metadata.version(name) for name in _LIBRARIES},
            all_rows(device != "cpu", cores),
        )
        run = {"device": device, "cores": cores, "versions": versions, "peak_flops": peak, "parity": parity}
        run |= {"cached": args.cached, "results": [], "failed": []}
        for name in (name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in args.rows)):
            try:
                run["results"].append(compare(rows[name], None if args.cached else Path(scratch, "compiled")))
            except ChildProcessError as error:  # such as running out of memory; the other rows still count
                print(f"{name}: {error}", file=sys.stderr)
                run["failed"].append(name)
            write_json(args.out / "benchmarks.json", run)
            text = write_report(run, rows, args.out)
    print(text)
    if run["failed"]:
        sys.exit(f"these rows failed: {', '.join(run['failed'])}")


if __name__ == "__main__":
    main()
