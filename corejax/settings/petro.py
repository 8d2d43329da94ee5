"""Classifying photographs of thin sections."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from corejax.errors import CorejaxError
from corejax.settings.base import OPTIMISERS, RESNETS, Settings, option, recipe_option, seed_option

_TRAINING_OPTIONS = {"frozen_epochs", "epochs", "patience", "optimiser", "learning_rate", "batch_size", "accumulate"}


class PetroOptions(TypedDict, total=False):
    """The keywords of `PetroSettings`."""

    recipe: str | None
    method: str | None
    arch: str | None
    init: str | os.PathLike[str] | None
    join_dinov2: bool | None
    input_px: int | None
    five_crop: bool | None
    colour_balance: bool | None
    group_pattern: str | None
    frozen_epochs: int | None
    epochs: int | None
    patience: int | None
    optimiser: str | None
    learning_rate: float | None
    batch_size: int | None
    accumulate: int | None
    seed: int | None


@dataclass(frozen=True, init=False)
class PetroSettings(Settings):
    """Classifying photographs of thin sections."""

    recipe: str = recipe_option()
    method: str = option(
        "features",
        "fit a linear layer to frozen features, or train every layer; the options for training imply the latter",
        choices=("features", "finetune"),
    )
    arch: str = option("resnet18", "the backbone; dinov2 stays frozen", choices=(*RESNETS, "dinov2"))
    init: str = option(
        "imagenet", "starting weights: imagenet (the published ones), random, a .safetensors file or a run folder"
    )
    join_dinov2: bool | None = option(
        None, "read texture from the ResNet and from DINOv2 (default: unless you choose `arch`, `init` or finetune)"
    )
    input_px: int = option(
        252, "height of the network's input; 224 with finetune; with DINOv2 joined, the photographs' own up to 504", 16,
        1024,
    )  # fmt: skip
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
    seed: int = seed_option()

    def __init__(self, **options: Unpack[PetroOptions]) -> None:
        super().__init__(**options)

    def saved_values(self) -> dict[str, Any]:
        """As a run folder holds them and names a model by: without `join_dinov2` if it is off."""
        return {name: value for name, value in self.values().items() if value or name != "join_dinov2"}

    def check_combination(self) -> None:
        if self.arch == "dinov2" and (self.method == "finetune" or self.init == "random"):
            raise CorejaxError(
                "`arch` dinov2 is only used frozen, with its published weights: choose a ResNet to train"
            )
        if self.join_dinov2 and (self.arch == "dinov2" or self.method == "finetune"):
            raise CorejaxError("`join_dinov2` is for a frozen ResNet: leave it out")
        if self.five_crop and self.method == "features":
            raise CorejaxError("`five_crop` is for training: leave it out, or add `method` finetune")

    @classmethod
    def implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        trains = not _TRAINING_OPTIONS.isdisjoint(given)
        from_random = given.get("init") == "random"
        method = "finetune" if trains or from_random or given.get("recipe") == "paper" else "features"
        if given.get("method", method) == "features":
            is_default = "arch" not in given and given.get("init", "imagenet") == "imagenet"
            if given.get("join_dinov2", is_default):
                return {"join_dinov2": True, "input_px": 504}
            return {"arch": "dinov2"}
        # Pires de Lima & Duarte 2021, doi:10.3390/geosciences11080336
        values = {"method": "finetune", "arch": "resnet18", "input_px": 224, "five_crop": True, "colour_balance": True}
        values |= {"patience": 10, "batch_size": 4, "accumulate": 16} if given.get("arch") == "resnet50" else {}
        return values | ({"frozen_epochs": 0} if from_random else {})
