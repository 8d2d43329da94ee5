"""Training a ResNet on classes of patches: the SVM's pseudo-labels, or a geologist's own."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from corejax.augment import AUGMENTATIONS
from corejax.data.pipelines import shuffled_batches
from corejax.models import weights
from corejax.models.network import Network, Variables
from corejax.settings import MOST_STEPS_ON_CPU, FinetuneSettings
from corejax.training import inference
from corejax.training.loop import train
from corejax.training.objectives import Classification
from corejax.training.optimisers import Optimiser
from corejax.training.schedule import device_batch_size
from corejax.training.trained import Trained

_GATHERED = 20_000


def with_class_head(encoder: Trained, classes: int, settings: FinetuneSettings) -> tuple[Network, Variables]:
    """A pretrained ResNet, with a fresh linear layer in place of its projection head."""
    network = encoder.network.clone(head=(classes,), input_px=settings.input_px or encoder.network.input_px)
    return network, weights.transfer(
        encoder.variables, weights.random_variables(network, settings.seed), ("backbone", "latent")
    )


def train_on_classes(
    network: Network,
    variables: Variables,
    patches: np.ndarray,
    patch_ids: np.ndarray,
    class_ids: np.ndarray,
    settings: FinetuneSettings,
    folder: Path | None = None,
    most_steps: int = MOST_STEPS_ON_CPU,
) -> Trained:
    """Train every layer on some of the uint8 patches [N, px, px, 3] and their classes."""
    size = device_batch_size(settings.batch_size, len(patch_ids))
    steps = settings.total_steps(len(patch_ids), size, most_steps)
    batches = shuffled_batches(
        len(patch_ids),
        size,
        steps,
        settings.seed,
        lambda ids, _: {"ids": patch_ids[ids].astype(np.int32), "labels": class_ids[ids].astype(np.int32)},
    )
    optimiser = Optimiser(
        "adam", settings.learning_rate, steps if settings.schedule == "cosine" else 0, settings.weight_decay
    )
    objective = Classification(network, AUGMENTATIONS["flips"])
    return Trained(
        network,
        *train(objective, optimiser, variables, patches, batches, seed=settings.seed, title="finetune", folder=folder),
    )


def predict_classes(trained: Trained, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's class, and the network's probability of it."""
    chances = softmax(inference.apply(trained.network, trained.variables, patches, "head", "predict"), axis=1)
    return chances.argmax(1), chances.max(1)


def classes_of(trained: Trained, patches: np.ndarray, patch_ids: np.ndarray) -> np.ndarray:
    """The classes of some patches, which are read from the store a bounded number at a time."""
    parts = np.array_split(patch_ids, -(-len(patch_ids) // _GATHERED))
    return np.concatenate([predict_classes(trained, patches[ids])[0] for ids in parts])
