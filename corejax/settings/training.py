"""Pretraining and fine-tuning on patches."""

import dataclasses
import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypedDict, Union, Unpack

from corejax.errors import CorejaxError
from corejax.settings.base import OPTIMISERS, RESNETS, Settings, is_own_part, option, recipe_option, seed_option

if TYPE_CHECKING:
    from flax.linen import Module

    from corejax.augment import Augment
    from corejax.training.methods import Method

DEFAULT_EPOCHS, DEFAULT_BATCH_SIZE = 10, 128
_EPOCHS_WITH_FROZEN_STAGES = 3
MOST_STEPS_ON_CPU, MOST_STEPS_ON_ACCELERATOR = 1000, 20_000  # of a training of the default length
_AUTOENCODERS, _CONTRASTIVE = ("ae", "lga"), ("geoclr", "simclr")


class TrainingOptions(TypedDict, total=False):
    """The keywords of `TrainingSettings`."""

    recipe: str | None
    epochs: int | None
    steps: int | None
    batch_size: int | None
    input_px: int | None
    seed: int | None


@dataclass(frozen=True, init=False)
class TrainingSettings(Settings):
    """What pretraining and fine-tuning share."""

    recipe: str = recipe_option()
    epochs: int | None = option(
        None,
        f"passes over the patches (default: {DEFAULT_EPOCHS}, or {_EPOCHS_WITH_FROZEN_STAGES} with frozen stages;"
        f" but at most {MOST_STEPS_ON_CPU:,} steps on a CPU and {MOST_STEPS_ON_ACCELERATOR:,} on a GPU or TPU)",
    )
    steps: int | None = option(None, "training steps, in place of `epochs`", 0)
    batch_size: int = option(
        DEFAULT_BATCH_SIZE,
        "anchor patches in a step, over all devices; several GPUs raise the default on a long hole",
        2,
        65536,
    )
    input_px: int | None = option(None, "side of the network's input (default: the patch's own, at least 32)", 16, 512)
    seed: int = seed_option()

    @property
    def default_epochs(self) -> int:
        """How long to train if neither `epochs` nor `steps` says."""
        return DEFAULT_EPOCHS

    def total_steps(self, patches: int, batch_size: int, most: int) -> int:
        """How long to train on this many patches. `most` limits only the default length."""
        if self.steps is not None:
            return self.steps
        if self.epochs is not None:
            return math.ceil(self.epochs * patches / batch_size)
        return min(math.ceil(self.default_epochs * patches / batch_size), most)


class PretrainOptions(TrainingOptions, total=False):
    """The keywords of `PretrainSettings`."""

    method: Union[str, "Method", None]
    arch: Union[str, "Module", None]
    init: str | os.PathLike[str] | None
    frozen_stages: int | None
    join_dinov2: bool | None
    optimiser: str | None
    learning_rate: float | None
    weight_decay: float | None
    latent_size: int | None
    augmentation: Union[str, "Augment", None]
    temperature: float | None
    radius: float | None
    depth_weight: float | None
    kernel: str | None
    affinity_weight: float | None
    shuffle_positions: bool | None
    cluster_weight: float | None
    clusters: int | None


@dataclass(frozen=True, init=False)
class PretrainSettings(TrainingSettings):
    """Self-supervised training."""

    method: Union[str, "Method"] = option("geoclr", "what to learn from", choices=("geoclr", "simclr", "lga", "ae"))
    arch: Union[str, "Module"] = option(
        "resnet18", "the encoder; dinov2 stays frozen; ae and lga use alexnet", choices=(*RESNETS, "dinov2", "alexnet")
    )
    init: str = option("imagenet", "starting weights: imagenet, random, a .safetensors file or a run folder")
    frozen_stages: int = option(
        0, "geoclr and simclr: a ResNet's first stages that do not learn; 2 from ImageNet's weights, unless given", 0, 3
    )
    join_dinov2: bool | None = option(
        None, "add a frozen DINOv2's features to the ResNet's (default: for located images, from ImageNet's weights)"
    )
    optimiser: str = option("sgd", "the optimiser", choices=OPTIMISERS)
    learning_rate: float = option(0.01, "peak learning rate, for sgd at a batch of 256; 0.04 with frozen stages", 1e-9)
    weight_decay: float = option(1e-4, "weight decay of the kernels", 0, 1)
    latent_size: int | None = option(None, "values in a linear embedding layer (default: the pooled stages)", 2, 4096)
    augmentation: Union[str, "Augment"] = option("gentle", "how views differ", choices=("none", "gentle", "simclr"))
    temperature: float = option(0.1, "NT-Xent's temperature; 0.3 with frozen stages", 1e-3)
    radius: float = option(1.5, "reach of a neighbour (r, and LGA's d_max), in patch widths", 0.01, 10)
    depth_weight: float = option(1.0, "located images: weight of squared depth differences (eq. 12)")
    kernel: str = option("gaussian", "lga: affinity in space", choices=("gaussian", "student"))
    affinity_weight: float = option(0.1, "lga: weight of the affinity loss")
    shuffle_positions: bool = option(False, "a control: give each patch another patch's position")
    cluster_weight: float = option(0.0, "ae and lga: weight of the clustering loss, in the last quarter of training")
    clusters: int = option(12, "ae and lga: number of clusters", 2, 1000)

    def __init__(self, **options: Unpack[PretrainOptions]) -> None:
        super().__init__(**options)

    @property
    def default_epochs(self) -> int:
        return _EPOCHS_WITH_FROZEN_STAGES if self.frozen_stages else DEFAULT_EPOCHS

    def for_survey(self) -> Self:
        """With the defaults for located images."""
        joins = self.join_dinov2 is None and self.init == "imagenet" and self._can_join and self.recipe == "default"
        return dataclasses.replace(self, join_dinov2=True) if joins else self

    @property
    def _can_join(self) -> bool:
        return self.arch in RESNETS and not self.latent_size

    def saved_values(self) -> dict[str, Any]:
        """As a run folder holds them and names an encoder by: without frozen stages or DINOv2 if there are none."""
        optional = ("frozen_stages", "join_dinov2")
        return {name: value for name, value in self.values().items() if value or name not in optional}

    @classmethod
    def from_saved(cls, values: dict[str, Any]) -> Self:
        """What `saved_values` gave."""
        return super().from_saved({"frozen_stages": 0, **values})

    def check_combination(self) -> None:
        autoencoder = self.method in _AUTOENCODERS
        if self.frozen_stages and not (self.method in _CONTRASTIVE and self.arch in RESNETS):
            raise CorejaxError("`frozen_stages` is for a ResNet under geoclr or simclr: leave it out")
        if self.join_dinov2 and not self._can_join:
            raise CorejaxError("`join_dinov2` is for a ResNet with no `latent_size`: leave it out")
        if isinstance(self.arch, str) and autoencoder != (self.arch == "alexnet"):
            raise CorejaxError(f"`method` {self.method} cannot use `arch` {self.arch}: leave `arch` out")
        if self.arch == "dinov2" and (self.steps != 0 or self.epochs or self.init == "random" or self.latent_size):
            raise CorejaxError(
                "`arch` dinov2 is used frozen, with its published weights: leave the training options out"
            )
        if autoencoder and self.init == "imagenet":
            raise CorejaxError(f"`method` {self.method} has no ImageNet weights: leave `init` out")
        if self.cluster_weight and not autoencoder:
            raise CorejaxError("`cluster_weight` is for autoencoders: leave it out, or choose `method` ae or lga")
        if self.shuffle_positions and self.method in ("simclr", "ae"):
            raise CorejaxError(f"`method` {self.method} uses no positions: leave `shuffle_positions` out")

    @classmethod
    def implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        paper = given.get("recipe") == "paper"  # Grant et al. 2024, doi:10.1029/2023EA003220
        values: dict[str, Any] = {"epochs": 200, "batch_size": 256, "init": "random"} if paper else {}
        if given.get("method") in _AUTOENCODERS:
            values |= {"arch": "alexnet", "init": "random", "latent_size": 16, "augmentation": "none"}
            values |= {"optimiser": "adam", "learning_rate": 1e-3, "weight_decay": 0.0}
            return values | ({"input_px": 227} if paper else {})
        if given.get("arch") == "dinov2":
            return {"steps": 0}
        if is_own_part(given.get("arch")):
            values["init"] = "random"
        if paper:
            values |= {"input_px": 224, "latent_size": 128, "augmentation": "simclr"}
        init, is_contrastive = (values | given).get("init", "imagenet"), given.get("method", "geoclr") in _CONTRASTIVE
        if init == "imagenet" and is_contrastive and not paper and not is_own_part(given.get("arch")):
            values["frozen_stages"] = 2
        if (values | given).get("frozen_stages") and not paper:
            values |= {"learning_rate": 0.04, "temperature": 0.3}
        if init == "random":
            values["learning_rate"] = 0.3
        if given.get("optimiser", "sgd") != "sgd":
            values["learning_rate"] = 1e-3
        return values


class FinetuneOptions(TrainingOptions, total=False):
    """The keywords of `FinetuneSettings`."""

    supervised: bool | None
    init: str | os.PathLike[str] | None
    learning_rate: float | None
    weight_decay: float | None
    schedule: str | None


@dataclass(frozen=True, init=False)
class FinetuneSettings(TrainingSettings):
    """Training a ResNet on the SVM's pseudo-labels, or on the labels alone."""

    supervised: bool = option(False, "the baseline: train an ImageNet ResNet-18 on the labels alone")
    init: str | None = option(
        None,
        "starting weights: pretrained, imagenet, random, a .safetensors file or a run folder"
        " (default: pretrained; imagenet if that is no ResNet, or with `supervised`)",
    )
    learning_rate: float = option(3e-4, "Adam's learning rate", 1e-9)
    weight_decay: float = option(1e-5, "weight decay of the kernels", 0, 1)
    schedule: str = option("cosine", "course of the learning rate", choices=("cosine", "constant"))

    def __init__(self, **options: Unpack[FinetuneOptions]) -> None:
        super().__init__(**options)

    @classmethod
    def implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("recipe") == "paper":  # Grant et al. 2024, section 2.3.5
            return {"epochs": 200, "input_px": 224, "learning_rate": 1e-5, "schedule": "constant"}
        return {"steps": 500} if given.get("supervised") and "epochs" not in given else {}
