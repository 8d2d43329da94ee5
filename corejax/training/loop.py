"""The one training loop: a donated, jitted step over every device, with checkpoints and exact resume."""

import functools
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
import optax

from corejax import hardware, hosts
from corejax.data.pipelines import prefetched
from corejax.errors import CorejaxError
from corejax.models.network import Variables
from corejax.progress import progress, say
from corejax.training import checkpoints
from corejax.training.objectives import Objective
from corejax.training.optimisers import Optimiser

CHECKPOINT_EVERY_S = 60.0
_COLLAPSED_SPREAD = 1e-4

History = list[dict[str, float]]


class State(NamedTuple):
    """Everything that a step changes."""

    step: Any
    variables: Variables
    optimiser: optax.OptState


@dataclass(frozen=True)
class EarlyStopping:
    """Validate at regular steps, stop when that no longer improves, and keep the best variables."""

    validate: Callable[[Variables], dict[str, float]]  # must hold "validation_loss"
    every: int
    patience: float


def device_batch_size(wanted: int, items: int) -> int:
    """The batch size nearest below `wanted` that the items fill and the devices share equally."""
    devices = jax.device_count()
    return max(min(wanted, max(items, 2)) // devices, 1) * devices


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def train_step(objective: Objective, optimiser: Optimiser, state: State, batch: Any, seed: Any) -> tuple[State, Any]:
    """One update. The sharding of `batch` spreads it over the devices; negatives and batch statistics stay global."""
    key, params = jax.random.fold_in(jax.random.key(seed), state.step), state.variables["params"]
    loss_and_gradient = jax.value_and_grad(
        lambda p: objective(state.variables | {"params": p}, batch, key), has_aux=True
    )
    (loss, (batch_stats, figures)), gradient = loss_and_gradient(params)
    updates, optimiser_state = optimiser.build().update(gradient, state.optimiser, params)
    variables = {"params": optax.apply_updates(params, updates), "batch_stats": batch_stats}
    return State(state.step + 1, variables, optimiser_state), {"loss": loss, **figures}


def initial_state(variables: Variables, optimiser: Optimiser) -> State:
    """The state before the first step, on the host. All our optimisers start from zeros."""
    shapes = jax.eval_shape(optimiser.build().init, variables["params"])
    return State(np.int32(0), variables, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def _to_host(tree: Any) -> Any:
    return jax.tree.map(np.array, tree)  # a copy: the next step reuses the device's buffers


def _check(row: dict[str, float], folder: Path | None) -> None:
    if not all(map(math.isfinite, row.values())):
        fault = "the loss is no longer finite"
    elif row.get("spread", 1) < _COLLAPSED_SPREAD:
        fault = "the embeddings have collapsed to one direction"
    else:
        return
    good = checkpoints.latest(folder) if folder else None
    kept = f" (the last good checkpoint is kept in {good})" if good else ""
    raise CorejaxError(f"training stopped at step {row['step']}: {fault}{kept}; lower --learning-rate")


def _validations_since_best(history: History) -> int:
    losses = [row["validation_loss"] for row in history if "validation_loss" in row]
    return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def _save_if_due(folder: Path, state: State, best: Variables | None, history: History, saved_at: float) -> float:
    """Returns when the latest checkpoint was written."""
    if time.monotonic() - saved_at < CHECKPOINT_EVERY_S:
        return saved_at
    saved = _to_host({"state": state, "best": best})
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(saved)):
        _check({"step": history[-1]["step"], "loss": math.nan}, folder)
    previous = checkpoints.latest(folder)
    checkpoints.save(folder / str(history[-1]["step"]), saved, {"history": history})
    if previous:
        checkpoints.remove(previous)
    return time.monotonic()


def _load(folder: Path, state: State, best: Variables | None) -> tuple[State, Variables | None, History] | None:
    if not (checkpoint := checkpoints.latest(folder)):
        return None
    saved = checkpoints.load(checkpoint, {"state": state, "best": best})
    return saved["state"], saved["best"], checkpoints.read_notes(checkpoint)["history"]


@hosts.shared
def train(
    objective: Objective,
    optimiser: Optimiser,
    variables: Variables,
    batches: grain.MapDataset,
    *,
    seed: int,
    title: str,
    folder: Path | None = None,
    early_stopping: EarlyStopping | None = None,
) -> tuple[Variables, History]:
    """Take a step on each batch, and return the variables (as NumPy arrays) and the logged figures.

    With a `folder`, a checkpoint is kept there about once a minute, and a later call goes on from it to the
    very result of an unbroken run. Call `discard` once the result is safe.
    """
    hardware.prepare()
    state, best = initial_state(variables, optimiser), variables if early_stopping else None
    history: History = []
    if folder and (saved := hosts.on_first(lambda: _load(folder, state, best))):
        state, best, history = saved
        say(f"{title}: resuming at step {state.step:,}")
    start, steps = int(state.step), len(batches)
    log_every = early_stopping.every if early_stopping else min(max(steps // 50, 1), 50)
    state, sharding = hardware.put(jax.tree.map(np.array, state), hardware.replicated()), hardware.batch_sharding()
    pending, saved_at, note = [], time.monotonic(), ""
    with progress(title, steps, "steps", start) as advance:
        for step, batch in enumerate(prefetched(batches[start:]), start + 1):
            if early_stopping and _validations_since_best(history) >= early_stopping.patience:
                break
            state, figures = train_step(objective, optimiser, state, hardware.put(batch, sharding), seed)
            pending.append(figures)
            jax.block_until_ready(pending[-2:-1])  # stay one step ahead of the device, and no more
            advance(1, note)
            if step % log_every and step < steps:
                continue
            logged, pending = jax.device_get(pending), []
            row = {"step": step} | {name: float(np.mean([f[name] for f in logged])) for name in figures}
            history.append(row | early_stopping.validate(state.variables) if early_stopping else row)
            hosts.on_first(functools.partial(_check, history[-1], folder))
            note = f"(loss {row['loss']:.3f})"
            if early_stopping and not _validations_since_best(history):
                best = _to_host(state.variables)
            if folder:
                saved_at = hosts.on_first(functools.partial(_save_if_due, folder, state, best, history, saved_at))
    return best or _to_host(state.variables), history


def discard(folder: Path) -> None:
    """Delete the checkpoints of a training whose result is saved."""
    shutil.rmtree(folder, ignore_errors=True)
