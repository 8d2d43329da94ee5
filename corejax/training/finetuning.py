"""Training a ResNet on classes of patches: the SVM's pseudo-labels, or a geologist's own."""

import numpy as np

from corejax.augment import AUGMENTATIONS
from corejax.data.pipelines import shuffled_batches
from corejax.errors import CorejaxError
from corejax.io.files import PathLike
from corejax.models.architectures import architecture_of
from corejax.models.network import Network
from corejax.models.weights import random_variables, transfer
from corejax.settings import FinetuneSettings
from corejax.training import inference
from corejax.training.callbacks import Callback
from corejax.training.loop import train
from corejax.training.objectives import Classification
from corejax.training.optimisers import Optimiser
from corejax.training.schedule import default_most_steps, device_batch_size
from corejax.training.trained import Trained, initial_variables

_PATCHES_AT_ONCE = 20_000


def with_class_head(encoder: Trained, classes: int, settings: FinetuneSettings) -> Trained:
    """A pretrained network, with a fresh linear layer in place of its projection head."""
    input_px = settings.input_px or encoder.network.input_px
    network = encoder.network.clone(head=(classes,), input_px=input_px, dinov2_px=0, dinov2_stages=())
    fresh = random_variables(network, settings.seed)
    return Trained(network, transfer(encoder.variables, fresh, ("backbone", "latent")), [])


def resnet_classifier(init: PathLike | Trained, patch_px: int, classes: int, settings: FinetuneSettings) -> Trained:
    """A ResNet with a fresh linear layer: that of another network, or a ResNet-18 from `initial_variables`."""
    if isinstance(init, Trained) and not init.network.architecture.is_torchvision:
        raise CorejaxError("`init` holds no ResNet to go on from; give one that does")
    arch = init.network.arch if isinstance(init, Trained) else "resnet18"
    network = Network(arch, settings.input_px or architecture_of(arch).input_px(patch_px), head=(classes,))
    return Trained(network, initial_variables(network, init, settings.seed), [])


def train_on_classes(
    start: Trained,
    patches: np.ndarray,
    patch_ids: np.ndarray,
    class_ids: np.ndarray,
    settings: FinetuneSettings,
    *,
    folder: PathLike | None = None,
    callback: Callback | None = None,
    most_steps: int | None = None,
) -> Trained:
    """Train every layer on some of the uint8 patches [N, px, px, 3] and their classes.

    The keywords are those of `pretrain_encoder`.
    """
    size = device_batch_size(settings.batch_size, len(patch_ids))
    steps = settings.total_steps(len(patch_ids), size, most_steps or default_most_steps())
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
    objective = Classification(start.network, AUGMENTATIONS["flips"])
    result = train(
        objective, optimiser, start.variables, patches, batches, seed=settings.seed, phase="finetune", folder=folder,
        callback=callback,
    )  # fmt: skip
    return Trained(start.network, *result)


def predict_logits(trained: Trained, patches: np.ndarray) -> np.ndarray:
    """[N, classes]."""
    return inference.apply(trained.network, trained.variables, patches, "head", "predict")


def logits_at(trained: Trained, patches: np.ndarray, patch_ids: np.ndarray) -> np.ndarray:
    """The logits of some patches, which are read from the store a bounded number at a time."""
    parts = np.array_split(patch_ids, -(-len(patch_ids) // _PATCHES_AT_ONCE))
    return np.concatenate([predict_logits(trained, patches[ids]) for ids in parts])
