"""The checks that come before any timing: `python -m benchmarks.checks PATTERN...` prints what they found, as JSON."""

import contextlib
import fnmatch
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import corejax
from benchmarks import inputs, rehearsal
from corejax import hardware
from corejax.training import rolling
from corejax.training.trained import Trained


def _training_options(steps: int) -> dict[str, Any]:
    return {"init": "random"} | (
        {"steps": 150, "batch_size": 8, "input_px": 16} if rehearsal.is_on() else {"steps": steps}
    )


def _pretrain(folder: Path, stop: bool = False) -> Trained | None:
    """With `stop`, it is interrupted once it has written a checkpoint."""
    rehearsal.join()
    save = rolling.RollingCheckpoint.save

    def save_and_stop(*arguments: Any) -> None:
        save(*arguments)
        raise KeyboardInterrupt

    if stop:
        rolling.EVERY_S, rolling.RollingCheckpoint.save = 0, save_and_stop
    with contextlib.suppress(KeyboardInterrupt):
        return Trained.load(corejax.pretrain(folder, **_training_options(310)) / "weights")


def resume() -> tuple[bool, str]:
    """A training that is stopped and resumed, against an unbroken one. Each of the three has its own process."""
    hole = corejax.generate_hole(inputs.scratch("resume"), length_m=0.5, px_per_mm=3.2)
    unbroken, broken = (inputs.scratch("resume") / name for name in ("unbroken", "broken"))
    for folder in (unbroken, broken):
        corejax.ingest(hole.sections, folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        expected = pool.submit(_pretrain, unbroken).result()
        pool.submit(_pretrain, broken, stop=True).result()
        (checkpoint,) = broken.glob("encoders/*/checkpoints/*/*")
        resumed = pool.submit(_pretrain, broken).result()
    gap = max(jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), resumed.variables, expected.variables)))
    outcome = f"differ from an unbroken run's by up to {gap:.1e}" if gap else "equal an unbroken run's, bit for bit"
    steps = f"at step {checkpoint.name} of {expected.history[-1]['step']}"
    return gap == 0, f"Stopped {steps} and resumed in a new process, the weights {outcome}."


def training() -> tuple[bool, str]:
    """All of `corejax run`, on a generated hole."""
    folder = inputs.scratch("training")
    hole = corejax.generate_hole(folder, length_m=2 if rehearsal.is_on() else 10, px_per_mm=3.2)
    corejax.run(hole.sections, hole.labels, folder / "run", **_training_options(1000))
    history = Trained.load(next(folder.glob("run/encoders/*/weights"))).history
    first, last = (np.mean([row["loss"] for row in rows]) for rows in (history[:5], history[-5:]))
    score, dtype = json.loads((folder / "run" / "metrics.json").read_text())["macro_f1"], hardware.compute_dtype()
    return last < 0.9 * first, (
        f"In {history[-1]['step']:,} steps of {np.dtype(dtype).name} from random weights, on a generated hole,"
        f" the loss fell from {first:.2f} to {last:.2f}. The held-out macro F1 is {score:.2f}."
    )


def run(patterns: list[str]) -> dict[str, Any]:
    """The errors of the parity checks, the findings of the others, and the faults among both.

    JSON cannot hold an error that is not finite, so that is only among the faults.
    """
    hardware.prepare()
    rehearsal.join()
    findings = [check() for check in (resume, training) if check.__name__ in patterns]
    found = {"parity": {}, "findings": [text for passed, text in findings if passed]}
    faults = [text for passed, text in findings if not passed]
    if len(findings) < len(patterns):
        from benchmarks import parity  # it imports PyTorch

        names = [name for pattern in patterns for name in fnmatch.filter(parity.CHECKS, pattern)]
        errors = {name: parity.CHECKS[name]() for name in names}
        faults += parity.faults(errors)
        found["parity"] = {name: table for name, table in errors.items() if np.isfinite([*table.values()]).all()}
    return found | {"faults": faults}


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1:])))
