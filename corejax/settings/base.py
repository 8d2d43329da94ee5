"""What all settings share: limits, help, checks, and the way that a recipe fills in what was not given."""

import contextlib
import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from corejax.errors import CorejaxError

RECIPES = ("default", "paper")
OPTIMISERS = ("sgd", "adam", "rmsprop")
RESNETS = ("resnet18", "resnet50")


def option(default: Any, help: str, low: float = 0, high: float = math.inf, choices: tuple[str, ...] = ()) -> Any:
    """A setting with its help. Numbers must lie from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high, "choices": choices})


def recipe_option() -> Any:
    """The choice of recipe."""
    return option("default", "'paper' sets the paper's values; other options override them", choices=RECIPES)


def seed_option() -> Any:
    """The random seed."""
    return option(0, "seed of all random draws", 0, 2**31 - 1)


def value_type(field: dataclasses.Field) -> type:
    """The first of a setting's types: bool, int, float or str."""
    return (typing.get_args(field.type) or (field.type,))[0]  # type: ignore[return-value]


def is_own_part(value: object) -> bool:
    """Whether a setting's value is the user's own encoder, augmentation or method, in place of a name."""
    return callable(value) or dataclasses.is_dataclass(value)


def _checked(field: dataclasses.Field, value: Any) -> Any:
    kind, choices = value_type(field), field.metadata["choices"]
    low, high = field.metadata["low"], field.metadata["high"]
    if is_own_part(value) and any(isinstance(other, typing.ForwardRef) for other in typing.get_args(field.type)):
        return value
    if choices:
        is_valid, mend = value in choices, f"choose from {', '.join(choices)}"
    elif kind is str:
        is_valid, mend = isinstance(value, str | os.PathLike), "give text"
    elif kind is bool:
        is_valid, mend = value in (True, False), "give True or False"
    else:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        is_valid = is_number and low <= value <= high and (kind is float or value % 1 == 0)
        upper = f"to {high:,}" if math.isfinite(high) else "up"
        mend = f"give a {'whole number' if kind is int else 'number'} from {low:g} {upper}"
    if not is_valid:
        raise CorejaxError(f"`{field.name}` is {value!r}: {mend}")
    return os.fspath(value) if kind is str else kind(value)


@dataclass(frozen=True, init=False)
class Settings:
    """A setting takes the value given; if that is None or left out, the recipe's; and otherwise its default."""

    def __init__(self, **options: object) -> None:
        given = self.checked(options)
        for name, value in (self.implied(given) | given).items():
            object.__setattr__(self, name, value)
        self.check_combination()

    @classmethod
    def names(cls) -> list[str]:
        """The names of the settings."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def checked(cls, options: Mapping[str, object]) -> dict[str, Any]:
        """The options that are not None, each checked by itself and converted to its setting's type."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        if unknown := sorted(set(options) - set(fields)):
            raise CorejaxError(f"unknown option {unknown[0]!r}: choose from {', '.join(fields)}")
        return {name: _checked(fields[name], value) for name, value in options.items() if value is not None}

    @classmethod
    def implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The values that the given recipe, method and encoder put in place of the defaults."""
        return {}

    def check_combination(self) -> None:
        """Refuse settings that contradict each other."""

    def values(self) -> dict[str, Any]:
        """Every setting by name."""
        return {name: getattr(self, name) for name in self.names()}

    @classmethod
    def from_saved(cls, values: dict[str, Any]) -> Self:
        """From the values in a run folder."""
        return cls(**values)

    def as_options(self) -> dict[str, Any]:
        """The fewest options that give these settings."""
        options = {name: value for name, value in self.values().items() if value is not None}
        for name in reversed(list(options)):  # the recipe and the method come first, and imply the others
            others = {other: value for other, value in options.items() if other != name}
            with contextlib.suppress(CorejaxError):
                options = others if type(self)(**others) == self else options
        return options
