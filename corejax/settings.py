"""Each stage's settings: their defaults, limits and help, and the papers' recipes.

The command line is built from these classes, and the Python functions take their fields as keywords.
"""

import dataclasses
import math
import numbers
import os
import typing
from dataclasses import dataclass
from typing import Any, Self

from corejax.errors import CorejaxError

AUTOENCODERS = ("ae", "lga")
RESNETS = ("resnet18", "resnet50")
RECIPES = ("default", "paper")
OPTIMISERS = ("sgd", "adam", "rmsprop")
DEFAULT_EPOCHS, DEFAULT_BATCH_SIZE = 10, 128
MOST_STEPS_ON_CPU, MOST_STEPS_ON_ACCELERATOR = 1000, 20_000  # of a training of the default length


def option(default: Any, help: str, low: float = 0, high: float = math.inf, choices: tuple[str, ...] = ()) -> Any:
    """A setting with its help. Numbers must lie from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high, "choices": choices})


def flag(name: str) -> str:
    """A setting's name on the command line."""
    return "--" + name.replace("_", "-")


def value_type(field: dataclasses.Field) -> type:
    """The type of a setting when it is not None."""
    return (typing.get_args(field.type) or (field.type,))[0]  # type: ignore[return-value]


@dataclass(frozen=True)
class Settings:
    """Checks its fields when built."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind, limits = getattr(self, field.name), value_type(field), field.metadata
            if value is None and kind is not field.type:
                continue
            if limits["choices"] and value not in limits["choices"]:
                raise CorejaxError(f"{flag(field.name)} is {value!r}: choose from {', '.join(limits['choices'])}")
            if kind in (int, float):
                is_number = (
                    isinstance(value, numbers.Real) and math.isfinite(value) and (kind is float or not value % 1)
                )
                if not (is_number and limits["low"] <= value <= limits["high"]):
                    upper = f"to {limits['high']:,}" if math.isfinite(limits["high"]) else "up"
                    noun = "whole number" if kind is int else "number"
                    raise CorejaxError(f"{flag(field.name)} is {value!r}: give a {noun} from {limits['low']:g} {upper}")
            object.__setattr__(self, field.name, os.fspath(value) if kind is str else kind(value))

    @classmethod
    def recipe_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The values that the chosen recipe and method put in place of the defaults."""
        return {}

    @classmethod
    def names(cls) -> list[str]:
        """The names of the settings."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def build(cls, **options: Any) -> Self:
        """The defaults, overridden by the recipe, overridden by every option that is not None."""
        options = {name: value for name, value in options.items() if value is not None}
        if unknown := sorted(set(options) - set(cls.names())):
            raise CorejaxError(f"unknown option {unknown[0]!r}: choose from {', '.join(cls.names())}")
        return cls(**cls.recipe_values(options) | options)


@dataclass(frozen=True)
class IngestSettings(Settings):
    """How images are cut into patches."""

    patch_mm: float = option(10.0, "side of a patch on the core, in mm", 0.1, 1000)
    patch_px: int | None = option(None, "side of a stored patch (default: the scans' own, at most 128)", 4, 512)
    guide_colour: str | None = option(None, "roll 360° scans to a line of this colour, such as blue or '#c03030'")


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """What pretraining and fine-tuning share."""

    recipe: str = option("default", "'paper' sets the paper's values; other options override them", choices=RECIPES)
    epochs: int | None = option(
        None,
        f"passes over the patches (default: {DEFAULT_EPOCHS}, but at most {MOST_STEPS_ON_CPU:,} steps on a CPU"
        f" and {MOST_STEPS_ON_ACCELERATOR:,} on a GPU or TPU)",
    )
    steps: int | None = option(None, "training steps, in place of --epochs", 0)
    batch_size: int = option(
        DEFAULT_BATCH_SIZE,
        "anchor patches in a step, over all devices; several GPUs raise the default on a long hole",
        2,
        65536,
    )
    input_px: int | None = option(None, "side of the network's input (default: the patch's own, at least 32)", 16, 512)
    seed: int = option(0, "seed of all random draws", 0, 2**31 - 1)

    def total_steps(self, patches: int, batch_size: int, most: int = MOST_STEPS_ON_CPU) -> int:
        """How long to train on this many patches. `most` limits only the default length."""
        if self.steps is not None:
            return self.steps
        if self.epochs is not None:
            return math.ceil(self.epochs * patches / batch_size)
        return min(math.ceil(DEFAULT_EPOCHS * patches / batch_size), most)

    def input_side(self, patch_px: int) -> int:
        """The network's input size: by default the patch's own, rounded to a size that tiles well."""
        return self.input_px or max(32, 16 * round(patch_px / 16))


@dataclass(frozen=True)
class PretrainSettings(TrainingSettings):
    """Self-supervised training."""

    method: str = option("geoclr", "what to learn from", choices=("geoclr", "simclr", "lga", "ae"))
    arch: str = option(
        "resnet18", "the encoder; dinov2 stays frozen; ae and lga use alexnet", choices=(*RESNETS, "dinov2", "alexnet")
    )
    init: str = option("imagenet", "starting weights: imagenet, random, a .safetensors file or a run folder")
    optimiser: str = option("sgd", "the optimiser", choices=OPTIMISERS)
    learning_rate: float = option(0.01, "peak learning rate; sgd's is for a batch of 256 and scales with it", 1e-9)
    weight_decay: float = option(1e-4, "weight decay of the kernels", 0, 1)
    latent_size: int | None = option(None, "values in a linear embedding layer (default: the pooled stages)", 2, 4096)
    augmentation: str = option("gentle", "how views differ", choices=("none", "gentle", "simclr"))
    temperature: float = option(0.1, "NT-Xent's temperature", 1e-3)
    radius: float = option(1.5, "reach of a neighbour (r, and LGA's d_max), in patch widths", 0.01, 10)
    depth_weight: float = option(1.0, "located images: weight of squared depth differences (eq. 12)")
    kernel: str = option("gaussian", "lga: affinity in space", choices=("gaussian", "student"))
    affinity_weight: float = option(0.1, "lga: weight of the affinity loss")
    shuffle_positions: bool = option(False, "a control: give each patch another patch's position")
    cluster_weight: float = option(0.0, "ae and lga: weight of the clustering loss, in the last quarter of training")
    clusters: int = option(12, "ae and lga: number of clusters", 2, 1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        autoencoder = self.method in AUTOENCODERS
        if autoencoder != (self.arch == "alexnet"):
            raise CorejaxError(f"--method {self.method} cannot use --arch {self.arch}: leave --arch out")
        if self.arch == "dinov2" and (self.steps != 0 or self.epochs or self.init == "random" or self.latent_size):
            raise CorejaxError(
                "--arch dinov2 is used frozen, with its published weights: leave the training options out"
            )
        if autoencoder and self.init == "imagenet":
            raise CorejaxError(f"--method {self.method} has no ImageNet weights: leave --init out")
        if self.cluster_weight and not autoencoder:
            raise CorejaxError("--cluster-weight is for autoencoders: leave it out, or choose --method ae or lga")
        if self.shuffle_positions and self.method not in ("geoclr", "lga"):
            raise CorejaxError(f"--method {self.method} uses no positions: leave --shuffle-positions out")

    @classmethod
    def recipe_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        paper = options.get("recipe") == "paper"  # Grant et al. 2024, doi:10.1029/2023EA003220
        values: dict[str, Any] = {"epochs": 200, "batch_size": 256, "init": "random"} if paper else {}
        if options.get("method") in AUTOENCODERS:
            values |= {"arch": "alexnet", "init": "random", "latent_size": 16, "augmentation": "none"}
            values |= {"optimiser": "adam", "learning_rate": 1e-3, "weight_decay": 0.0}
            return values | ({"input_px": 227} if paper else {})
        if options.get("arch") == "dinov2":
            return {"steps": 0}
        if paper:
            values |= {"input_px": 224, "latent_size": 128, "augmentation": "simclr"}
        if (values | options).get("init") == "random":
            values["learning_rate"] = 0.3
        if options.get("optimiser", "sgd") != "sgd":
            values["learning_rate"] = 1e-3
        return values


@dataclass(frozen=True)
class ClassifySettings(Settings):
    """The SVM and its score."""

    recipe: str = option("default", "'paper' sets the paper's values; other options override them", choices=RECIPES)
    svm_c: float | None = option(None, "the SVM's penalty C (default: chosen from the labels)", 1e-6)
    svm_gamma: float | None = option(
        None, "the RBF kernel's gamma, on features whose variances sum to one (default: chosen from the labels)", 1e-6
    )
    context: bool = option(True, "let the surroundings and the depth help with bedded classes")
    abundance: bool = option(True, "correct for rare classes having more than their share of the labels")
    block_m: float | None = option(
        None, "size of a held-out block, in m (default: a tenth of the core, at most 3)", 1e-3
    )
    seed: int = option(0, "seed of all random draws", 0, 2**31 - 1)

    @classmethod
    def recipe_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        plain = {"svm_c": 3.0, "svm_gamma": 1.0, "context": False, "abundance": False}  # the paper gives no C or gamma
        return plain if options.get("recipe") == "paper" else {}


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    """Training a ResNet on the SVM's pseudo-labels, or on the labels alone."""

    supervised: bool = option(False, "the baseline: train an ImageNet ResNet-18 on the labels alone")
    init: str | None = option(
        None,
        "starting weights: pretrained, imagenet, random, a .safetensors file or a run folder"
        " (default: pretrained; imagenet if that is no ResNet, or with --supervised)",
    )
    learning_rate: float = option(3e-4, "Adam's learning rate", 1e-9)
    weight_decay: float = option(1e-5, "weight decay of the kernels", 0, 1)
    schedule: str = option("cosine", "course of the learning rate", choices=("cosine", "constant"))

    @classmethod
    def recipe_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("recipe") == "paper":  # Grant et al. 2024, section 2.3.5
            return {"epochs": 200, "input_px": 224, "learning_rate": 1e-5, "schedule": "constant"}
        return {"steps": 500} if options.get("supervised") and "epochs" not in options else {}


@dataclass(frozen=True)
class LogSettings(Settings):
    """The downhole log."""

    bin_mm: float = option(10.0, "height of a depth bin, in mm", 1, 100_000)
    smooth_m: float = option(4.0, "window of the class groups' running means, in m", 0.001, 1000)


@dataclass(frozen=True)
class PetroSettings(Settings):
    """Classifying photographs of thin sections."""

    recipe: str = option("default", "'paper' sets the paper's values; other options override them", choices=RECIPES)
    method: str = option(
        "features",
        "fit a linear layer to frozen features, or train every layer; the options for training imply the latter",
        choices=("features", "finetune"),
    )
    arch: str = option("dinov2", "the backbone; finetune's default is resnet18", choices=(*RESNETS, "dinov2"))
    init: str = option(
        "imagenet", "starting weights: imagenet (the published ones), random, a .safetensors file or a run folder"
    )
    input_px: int = option(252, "height of the network's input; finetune's default is 224", 16, 1024)
    five_crop: bool = option(False, "average five crops of each photograph; on with finetune")
    colour_balance: bool = option(False, "stretch each channel of each photograph; on with finetune")
    group_pattern: str | None = option(None, "a regular expression that finds the slide in a file name")
    frozen_epochs: int = option(5, "epochs of the head alone, first; none from random weights")
    epochs: int = option(100, "the most epochs of every layer", 1)
    patience: int = option(5, "epochs without a lower validation loss before stopping; 10 for resnet50", 1)
    optimiser: str = option("adam", "the optimiser", choices=OPTIMISERS)
    learning_rate: float = option(1e-4, "the learning rate", 1e-9)
    batch_size: int = option(16, "photographs in a step; 4 for resnet50", 2, 65536)
    accumulate: int = option(4, "steps in an update; 16 for resnet50", 1)
    seed: int = option(0, "seed of all random draws", 0, 2**31 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arch == "dinov2" and (self.method == "finetune" or self.init == "random"):
            raise CorejaxError(
                "--arch dinov2 is only used frozen, with its published weights: choose a ResNet to train"
            )
        if self.five_crop and self.method == "features":
            raise CorejaxError("--five-crop is for training: leave it out, or add --method finetune")

    @classmethod
    def recipe_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        trains = {
            "frozen_epochs",
            "epochs",
            "patience",
            "optimiser",
            "learning_rate",
            "batch_size",
            "accumulate",
        } & set(options)
        from_random = options.get("init") == "random"
        implied = "finetune" if trains or from_random or options.get("recipe") == "paper" else "features"
        if options.get("method", implied) == "features":
            return {}
        # Pires de Lima & Duarte 2021, doi:10.3390/geosciences11080336
        values = {"method": "finetune", "arch": "resnet18", "input_px": 224, "five_crop": True, "colour_balance": True}
        values |= {"patience": 10, "batch_size": 4, "accumulate": 16} if options.get("arch") == "resnet50" else {}
        return values | ({"frozen_epochs": 0} if from_random else {})
