"""Transfer learning on photographs, as in Pires de Lima & Duarte 2021: the head alone, then every layer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from corejax.augment import Augmentation
from corejax.data.framing import Frames, five_crops
from corejax.data.pipelines import shuffled_batches
from corejax.models.network import Network, Variables
from corejax.settings import PetroSettings
from corejax.training import checkpoints, inference
from corejax.training.loop import EarlyStopping, train
from corejax.training.objectives import Classification
from corejax.training.optimisers import Optimiser
from corejax.training.resuming import History
from corejax.training.schedule import device_batch_size
from corejax.training.trained import Trained

HIDDEN_UNITS = 1000
_AUGMENTATION = Augmentation(flip_across=True, flip_down=True, rotate_deg=5)
_CLIP_NORM = 2.5  # from the authors' code
_STATISTICS_SAMPLE = 2000


@dataclass(frozen=True)
class Crops:
    """Some of the photographs as the network sees them. Slices count crops, so that they can stream."""

    frames: Frames
    ids: np.ndarray
    crop_px: int | None  # None: the whole frame

    @property
    def per_photo(self) -> int:
        return 5 if self.crop_px else 1

    def of(self, places: slice | np.ndarray) -> np.ndarray:
        """uint8 [photographs, crops, H, W, 3]."""
        frames = self.frames.each(self.ids[places])
        return five_crops(frames, self.crop_px) if self.crop_px else np.stack(frames)[:, None]

    def __len__(self) -> int:
        return len(self.ids) * self.per_photo

    def __getitem__(self, crops: slice) -> np.ndarray:
        first, skipped = divmod(crops.start, self.per_photo)
        found = self.of(slice(first, -(-crops.stop // self.per_photo)))
        return found.reshape(-1, *found.shape[2:])[skipped : skipped + crops.stop - crops.start]


def logits_of(network: Network, variables: Variables, crops: Crops, title: str | None = None) -> np.ndarray:
    """[photographs, classes]: the mean over each one's crops."""
    return (
        inference.apply(network, variables, crops, "head", title).reshape(len(crops.ids), crops.per_photo, -1).mean(1)
    )


def channel_statistics(frames: Frames, ids: np.ndarray) -> dict[str, tuple[float, ...]]:
    """The mean and standard deviation of each channel, from 0 to 1, over an even sample of the photographs."""
    moments = []
    for i in ids[:: -(-len(ids) // _STATISTICS_SAMPLE)]:
        pixels = frames[i : i + 1].reshape(-1, 3)[::7] / 255
        moments.append([pixels.mean(0), (pixels**2).mean(0)])
    mean, square = np.mean(moments, axis=0)
    return {
        "mean": tuple(mean.round(3).tolist()),
        "std": tuple(np.sqrt((square - mean**2).clip(1e-4)).round(3).tolist()),
    }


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
) -> Trained:
    """The variables of the epoch with the lowest validation loss. `class_ids` covers all the photographs."""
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

    def phase(name: str, variables: Variables, steps: slice, patience: float) -> tuple[Variables, History]:
        objective, stopping = (
            objective_for(network, frozen=name == "head"),
            EarlyStopping(validate, epoch_steps, patience),
        )
        return train(
            objective,
            optimiser,
            variables,
            training.of,
            batches[steps],
            seed=settings.seed,
            title=name,
            folder=folder / name,
            early_stopping=stopping,
        )

    frozen_steps = settings.frozen_epochs * epoch_steps
    head = Trained(network, variables, [])
    if frozen_steps:
        if not checkpoints.exists(folder / "after-head"):
            Trained(network, *phase("head", variables, slice(frozen_steps), np.inf)).save(folder / "after-head")
        head = Trained.load(folder / "after-head")
    variables, later = phase("all layers", head.variables, slice(frozen_steps, None), settings.patience)
    history = [row | {"epoch": epoch} for epoch, row in enumerate(head.history + later, 1)]
    best_epoch = int(np.argmin([row["validation_loss"] for row in history]))
    return Trained(network, head.variables if best_epoch < len(head.history) else variables, history)
