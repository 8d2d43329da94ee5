"""How core is cut into patches, classified and logged."""

from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from corejax.settings.base import Settings, option, recipe_option, seed_option


class IngestOptions(TypedDict, total=False):
    """The keywords of `IngestSettings`."""

    patch_mm: float | None
    patch_px: int | None
    guide_colour: str | None


@dataclass(frozen=True, init=False)
class IngestSettings(Settings):
    """How images are cut into patches."""

    patch_mm: float = option(10.0, "side of a patch on the core, in mm", 0.1, 1000)
    patch_px: int | None = option(None, "side of a stored patch (default: the scans' own, at most 128)", 4, 512)
    guide_colour: str | None = option(None, "roll 360° scans to a line of this colour, such as blue or '#c03030'")

    def __init__(self, **options: Unpack[IngestOptions]) -> None:
        super().__init__(**options)


class ClassifyOptions(TypedDict, total=False):
    """The keywords of `ClassifySettings`."""

    recipe: str | None
    svm_c: float | None
    svm_gamma: float | None
    context: bool | None
    abundance: bool | None
    block_m: float | None
    seed: int | None


@dataclass(frozen=True, init=False)
class ClassifySettings(Settings):
    """The SVM and its score."""

    recipe: str = recipe_option()
    svm_c: float | None = option(None, "the SVM's penalty C (default: 3)", 1e-6)
    svm_gamma: float | None = option(
        None, "the RBF kernel's gamma, on features whose variances sum to one (default: 0.5)", 1e-6
    )
    context: bool = option(True, "let the surroundings and the depth help with bedded classes")
    abundance: bool = option(True, "correct for rare classes having more than their share of the labels")
    block_m: float | None = option(
        None, "size of a held-out block, in m (default: a tenth of the core, at most 3; or a fifth of a survey)", 1e-3
    )
    seed: int = seed_option()

    def __init__(self, **options: Unpack[ClassifyOptions]) -> None:
        super().__init__(**options)

    @classmethod
    def implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        plain = {"svm_c": 3.0, "svm_gamma": 1.0, "context": False, "abundance": False}  # the paper gives no C or gamma
        return plain if given.get("recipe") == "paper" else {}


class LogOptions(TypedDict, total=False):
    """The keywords of `LogSettings`."""

    bin_mm: float | None
    smooth_m: float | None
    min_thickness_m: float | None


@dataclass(frozen=True, init=False)
class LogSettings(Settings):
    """The downhole log."""

    bin_mm: float = option(10.0, "height of a depth bin, in mm", 1, 100_000)
    smooth_m: float = option(4.0, "window of the class groups' running means, in m", 0.001, 1000)
    min_thickness_m: float = option(0.0, "an interval that is thinner, in m, joins a neighbour", 0, 1000)

    def __init__(self, **options: Unpack[LogOptions]) -> None:
        super().__init__(**options)
