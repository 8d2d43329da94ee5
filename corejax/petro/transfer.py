"""Transfer learning on photographs, as in Pires de Lima & Duarte 2021: the head alone, then every layer."""

from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from corejax.augment import Augmentation
from corejax.data.pipelines import shuffled_batches
from corejax.models.network import Network, Variables
from corejax.petro.framing import Crops, Frames
from corejax.settings import PetroSettings
from corejax.training import inference
from corejax.training.callbacks import Callback
from corejax.training.loop import EarlyStopping, train
from corejax.training.objectives import Classification
from corejax.training.optimisers import Optimiser
from corejax.training.schedule import device_batch_size
from corejax.training.trained import Trained, load_or_train

HIDDEN_UNITS = 1000
_AUGMENTATION = Augmentation(flip_across=True, flip_down=True, rotate_deg=5)
_CLIP_NORM = 2.5  # from the authors' code
_STATISTICS_SAMPLE = 2000


def logits_of(network: Network, variables: Variables, crops: Crops, title: str | None = None) -> np.ndarray:
    """[photographs, classes]: the mean over each one's crops."""
    return (
        inference.apply(network, variables, crops, "head", title).reshape(len(crops.ids), crops.per_photo, -1).mean(1)
    )


def channel_statistics(frames: Frames, ids: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each channel, from 0 to 1, over an even sample of the photographs."""
    moments = []
    for i in ids[:: -(-len(ids) // _STATISTICS_SAMPLE)]:
        pixels = frames[i : i + 1].reshape(-1, 3)[::7] / 255
        moments.append([pixels.mean(0), (pixels**2).mean(0)])
    mean, square = np.mean(moments, axis=0)
    std = np.sqrt((square - mean**2).clip(1e-4))
    return tuple(mean.round(3).tolist()), tuple(std.round(3).tolist())


def objective_for(network: Network, frozen: bool) -> Classification:
    """The paper's objective. While the backbone is `frozen`, only the head learns."""
    return Classification(network, _AUGMENTATION, frozen)


def update_shape(settings: PetroSettings, photographs: int) -> tuple[int, int]:
    """The photographs in a step and the steps in an update. Where the devices need larger steps, there are fewer."""
    size = device_batch_size(settings.batch_size, photographs)
    accumulate = round(settings.batch_size * settings.accumulate / size)
    return size, max(1, min(accumulate, photographs // size))  # so that every epoch updates


def train_on_photos(
    network: Network,
    variables: Variables,
    training: Crops,
    validation: Crops,
    class_ids: np.ndarray,
    settings: PetroSettings,
    folder: Path,
    callback: Callback | None = None,
) -> Trained:
    """The variables of the epoch with the lowest validation loss.

    `class_ids` covers all the photographs. `folder` and `callback` are as in `corejax.training.train`.
    """
    size, accumulate = update_shape(settings, len(training.ids))
    epoch_steps = -(-len(training.ids) // size)
    optimiser = Optimiser(settings.optimiser, settings.learning_rate, clip_norm=_CLIP_NORM, accumulate=accumulate)
    batches = shuffled_batches(
        len(training.ids), size, (settings.frozen_epochs + settings.epochs) * epoch_steps, settings.seed,
        lambda ids, _: {"ids": ids, "labels": class_ids[training.ids[ids]].astype(np.int32)},
    )  # fmt: skip

    def validate(variables: Variables) -> dict[str, float]:
        log_p, true = log_softmax(logits_of(network, variables, validation), axis=1), class_ids[validation.ids]
        return {
            "validation_loss": -float(log_p[np.arange(len(true)), true].mean()),
            "validation_accuracy": float(np.mean(log_p.argmax(1) == true)),
        }

    def run_phase(phase: str, variables: Variables, steps: slice, patience: float) -> Trained:
        objective = objective_for(network, frozen=phase == "head")
        result = train(
            objective, optimiser, variables, training.of, batches[steps], seed=settings.seed, phase=phase,
            folder=folder / phase, early_stopping=EarlyStopping(validate, epoch_steps, patience), callback=callback,
        )  # fmt: skip
        return Trained(network, *result)

    frozen_steps = settings.frozen_epochs * epoch_steps
    head = Trained(network, variables, [])
    if frozen_steps:
        head = load_or_train(
            folder / "after-head", folder / "head", lambda _: run_phase("head", variables, slice(frozen_steps), np.inf)
        )
    whole = run_phase("all layers", head.variables, slice(frozen_steps, None), settings.patience)
    history = [row | {"epoch": epoch} for epoch, row in enumerate(head.history + whole.history, 1)]
    best_epoch = int(np.argmin([row["validation_loss"] for row in history]))
    return Trained(network, head.variables if best_epoch < len(head.history) else whole.variables, history)
