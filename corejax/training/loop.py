"""The one training loop. It logs and saves one dispatch behind the devices, so that they never wait for it."""

import dataclasses
import functools
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import grain
import jax

from corejax import hardware
from corejax.io.files import PathLike
from corejax.models.network import Variables
from corejax.progress import progress, say
from corejax.training.callbacks import Callback, Logged
from corejax.training.feeding import Feed, Images, resident_store
from corejax.training.history import History, TrainingLog, fault_in
from corejax.training.objectives import Objective, is_built_in
from corejax.training.optimisers import AnyOptimiser
from corejax.training.rolling import RollingCheckpoint
from corejax.training.step import Figures, State, initial_state, train_steps
from corejax.training.stopping import EXIT_STATUS, StopRequest


@dataclass(frozen=True)
class EarlyStopping:
    """Validate at regular steps, stop when that no longer improves, and keep the best variables."""

    validate: Callable[[Variables], dict[str, float]]  # must hold "validation_loss"
    every: int
    patience: float

    def earliest_stop(self, log: TrainingLog) -> float:
        """The step at which training ends if no further validation is better. The first one always is."""
        return (max(len(log.history) - log.validations_since_best(), 1) + self.patience) * self.every


class _Dispatch(NamedTuple):
    """Steps that the devices have been given, and may not have finished."""

    steps: range
    figures: Figures
    ends_row: bool  # of the history
    copy: State | None  # of the state after them, if a checkpoint or the callback needs it
    is_saved: bool


def train(
    objective: Objective,
    optimiser: AnyOptimiser,
    variables: Variables,
    images: Images,
    batches: grain.MapDataset,
    *,
    seed: int = 0,
    phase: str = "train",
    folder: PathLike | None = None,
    early_stopping: EarlyStopping | None = None,
    callback: Callback | None = None,
) -> tuple[Variables, History]:
    """Take a step on each batch, on every device. Returns the variables, as NumPy arrays, and the logged figures.

    Args:
        objective: what to minimise.
        optimiser: ours, or any of Optax's.
        variables: the initial ones, with those that `objective.init` adds.
        images: uint8 [N, H, W, 3], or a function that reads some ids.
        batches: each holds the "ids" of its images. The objective gets it with those "images" added.
        seed: of the objective's keys.
        phase: names the training in messages and curves.
        folder: a checkpoint is kept there about once a minute, and on SIGTERM, which then exits. A later call goes on
            from it, to the very result of an unbroken run. Give each training a folder of its own.
        early_stopping: how to validate.
        callback: is given each row of the history, on every host.
    """
    hardware.prepare()
    if not is_built_in(objective):  # it may read anything, so trace it anew: a partial equals only itself
        objective = typing.cast(Objective, functools.partial(objective))
    checkpoint, log, end = RollingCheckpoint(Path(folder) if folder else None), TrainingLog(), len(batches)
    state, best = initial_state(variables, optimiser), variables if early_stopping else None
    if saved := checkpoint.load({"state": state, "best": best}):
        arrays, notes = saved
        state, best, log = arrays["state"], arrays["best"], TrainingLog(notes["history"], notes["pending"])
        say(f"{phase}: resuming at step {state.step:,}")
    if (start := int(state.step)) >= end:
        return best or state.variables, log.history
    state = hardware.copy(hardware.put(state, hardware.replicated()))  # on CPU, donating would free the caller's arrays
    feed = Feed(images, batches, early_stopping.every if early_stopping else min(max(end // 50, 1), 50))
    store = resident_store(feed, lambda *data: train_steps.lower(objective, optimiser, state, *data, seed, end))
    feed = dataclasses.replace(feed, is_resident=store is not None)

    def save(step: int, copy: State | None) -> None:
        checkpoint.save(step, {"state": copy, "best": best}, dataclasses.asdict(log))

    def finish(dispatch: _Dispatch) -> None:
        """Wait for a dispatch's figures, and log them."""
        nonlocal best
        step = dispatch.steps.stop
        log.add_steps({name: x[: len(dispatch.steps)] for name, x in jax.device_get(dispatch.figures).items()})
        stop = min(early_stopping.earliest_stop(log), end) if early_stopping else end
        loss = f"(loss {log.history[-1]['loss']:.3f})" if log.history else ""
        advance(len(dispatch.steps), "unless it improves " * (stop < end) + loss, stop)
        if not dispatch.ends_row:
            return
        figures = log.end_row(step, early_stopping.validate(state.variables) if early_stopping else {})
        if fault := fault_in(figures):
            raise checkpoint.failure(step, fault)
        if early_stopping and not log.validations_since_best():
            best = hardware.copy(state.variables)
        if dispatch.is_saved:
            save(step, dispatch.copy)
        if callback and dispatch.copy:
            callback(Logged(phase, step, figures, dispatch.copy.variables))

    def save_and_exit(step: int) -> None:
        if checkpoint.is_kept_here():
            save(step, hardware.local_copy(state))
        checkpoint.finish_writing()
        say(f"{phase}: stopped at step {step:,}" + ("; it is saved, so run this again to go on" if folder else ""))
        raise SystemExit(EXIT_STATUS)

    with progress(phase, end, "steps", start) as advance, checkpoint, StopRequest() as stop_request:
        running: _Dispatch | None = None
        for steps, stacked in feed.dispatches(start):
            if early_stopping and log.validations_since_best() >= early_stopping.patience:
                break
            state, figures = train_steps(objective, optimiser, state, stacked, store, seed, steps.stop)
            if running:
                finish(running)
            is_last = steps.stop == end
            ends_row = is_last or steps.stop % feed.log_every == 0
            is_saved = ends_row and checkpoint.is_due()
            copy = hardware.copy(state) if ends_row and callback else hardware.local_copy(state) if is_saved else None
            running = _Dispatch(steps, figures, ends_row, copy, is_saved)
            must_stop = stop_request.poll(checkpoint.has_failed(), wait=is_last)
            if is_last or must_stop or (early_stopping and ends_row):  # these need the present state
                finish(running)
                running = None
            if must_stop:
                save_and_exit(steps.stop)
        checkpoint.finish_writing()
    return jax.device_get(best or state.variables), log.history
