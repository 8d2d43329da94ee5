"""The one training loop. It logs and saves one dispatch behind the devices, so that they never wait for it."""

import dataclasses
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grain
import jax
import numpy as np

from corejax import hardware, hosts
from corejax.errors import on_every_host
from corejax.models.network import Variables
from corejax.progress import progress, say
from corejax.training.feeding import Feed, Images, as_rows
from corejax.training.objectives import Objective
from corejax.training.optimisers import Optimiser
from corejax.training.resuming import History, RollingCheckpoint
from corejax.training.step import Figures, State, initial_state, train_steps

_COLLAPSED_SPREAD = 1e-4
_ROWS_BETWEEN_MEETINGS = 20  # of several hosts, which drain their devices to learn of a failed write
_RESIDENT_SHARE = 0.9  # of a device's memory that the store and a step may take together


@dataclass(frozen=True)
class EarlyStopping:
    """Validate at regular steps, stop when that no longer improves, and keep the best variables."""

    validate: Callable[[Variables], dict[str, float]]  # must hold "validation_loss"
    every: int
    patience: float


class _Dispatch(NamedTuple):
    """Steps that the devices have been given, and may not have finished."""

    steps: range
    figures: Figures
    ends_row: bool  # of the history
    to_save: State | None  # a copy of the state after them


def _fault(row: dict[str, float]) -> str | None:
    if not all(map(math.isfinite, row.values())):
        return "the loss is no longer finite"
    return "the embeddings have collapsed to one direction" if row.get("spread", 1) < _COLLAPSED_SPREAD else None


def _validations_since_best(history: History) -> int:
    losses = [row["validation_loss"] for row in history if "validation_loss" in row]
    return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def _resident_store(feed: Feed, lower: Callable[[Any, Any], Any]) -> jax.Array | None:
    """The store on every device, if the whole training reads more than it holds and it fits beside a step.

    `lower(batches, store)` lowers the program, whose needs the compiler then gives exactly.
    """
    if callable(feed.images) or len(feed.batches) * feed.batches[0]["ids"].size < len(feed.images):
        return None
    rows, room = as_rows(feed.images), hosts.on_first(hardware.memory_bytes) * _RESIDENT_SHARE
    if rows.nbytes > room:
        return None
    store = jax.ShapeDtypeStruct(rows.shape, rows.dtype, sharding=hardware.replicated())
    try:
        needs = lower(dataclasses.replace(feed, is_resident=True).dispatch(range(1)), store).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):  # a TPU's compiler refuses a program that does not fit
            return None
        raise
    fits = needs.argument_size_in_bytes + needs.temp_size_in_bytes <= room
    return hardware.put(rows, hardware.replicated()) if fits else None


@hosts.shared
def train(
    objective: Objective,
    optimiser: Optimiser,
    variables: Variables,
    images: Images,
    batches: grain.MapDataset,
    *,
    seed: int,
    title: str,
    folder: Path | None = None,
    early_stopping: EarlyStopping | None = None,
) -> tuple[Variables, History]:
    """Take a step on each batch, and return the variables (as NumPy arrays) and the logged figures.

    A batch holds the "ids" of its `images`, and the objective gets it with those "images" added. With a `folder`, a
    checkpoint is kept there about once a minute, and a later call goes on from it to the very result of an unbroken
    run. Call `discard` once the result is safe.
    """
    hardware.prepare()
    checkpoint, end = RollingCheckpoint(folder), len(batches)
    state, best = initial_state(variables, optimiser), variables if early_stopping else None
    history: History = []
    if folder and (saved := hosts.on_first(lambda: checkpoint.load({"state": state, "best": best}))):
        state, best, history = saved[0]["state"], saved[0]["best"], saved[1]
        say(f"{title}: resuming at step {state.step:,}")
    if (start := int(state.step)) >= end:
        return best or state.variables, history
    state = hardware.copy(hardware.put(state, hardware.replicated()))  # on CPU, a donated input is the caller's own
    feed = Feed(images, batches, early_stopping.every if early_stopping else min(max(end // 50, 1), 50))
    store = _resident_store(feed, lambda *data: train_steps.lower(objective, optimiser, state, *data, seed, end))
    feed = dataclasses.replace(feed, is_resident=store is not None)
    unlogged: list[Figures] = []

    def finish(dispatch: _Dispatch) -> None:
        nonlocal best
        unlogged.append({name: x[: len(dispatch.steps)] for name, x in jax.device_get(dispatch.figures).items()})
        advance(len(dispatch.steps), f"(loss {history[-1]['loss']:.3f})" if history else "")
        if not dispatch.ends_row:
            return
        means = jax.tree.map(lambda *parts: float(np.concatenate(parts).mean()), *unlogged)
        unlogged.clear()
        scores = early_stopping.validate(state.variables) if early_stopping else {}
        history.append({"step": dispatch.steps.stop} | means | scores)
        if fault := _fault(history[-1]):
            raise on_every_host(checkpoint.failure(dispatch.steps.stop, fault))
        if early_stopping and not _validations_since_best(history):
            best = hardware.copy(state.variables)
        if dispatch.to_save is not None:
            checkpoint.save({"state": dispatch.to_save, "best": best}, history)
        if jax.process_count() == 1 or len(history) % _ROWS_BETWEEN_MEETINGS == 0:
            hosts.on_first(checkpoint.raise_failed_write)

    with progress(title, end, "steps", start) as advance, checkpoint:
        running: _Dispatch | None = None
        for steps, stacked in feed.dispatches(start):
            if early_stopping and _validations_since_best(history) >= early_stopping.patience:
                break
            state, figures = train_steps(objective, optimiser, state, stacked, store, seed, steps.stop)
            if running:
                finish(running)
            ends_row = steps.stop % feed.log_every == 0 or steps.stop == end
            to_save = hardware.local_copy(state) if ends_row and checkpoint.is_due() else None
            running = _Dispatch(steps, figures, ends_row, to_save)
            if steps.stop == end or (early_stopping and ends_row):  # validation needs this very state
                finish(running)
                running = None
    hosts.on_first(checkpoint.raise_failed_write)
    return jax.device_get(best or state.variables), history


def discard(folder: Path) -> None:
    """Delete the checkpoints of a training whose result is saved."""
    shutil.rmtree(folder, ignore_errors=True)
