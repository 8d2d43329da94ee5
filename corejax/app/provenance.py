"""What made a result: the settings and the versions."""

import importlib.metadata
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corejax.settings.base import is_own_part
from corejax.version import VERSION

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scikit-learn", "pillow")


def described(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options or settings as JSON, with a description in place of each part of the user's own."""
    if not any(map(is_own_part, options.values())):
        return dict(options)
    from corejax.app.own_parts import describe_part  # it imports JAX

    return {name: describe_part(value) if is_own_part(value) else value for name, value in options.items()}


def is_described_part(value: object) -> bool:
    """Whether `described` put this in place of the user's own part."""
    return isinstance(value, str) and bool(re.fullmatch(r"own \S+ [0-9a-f]{8}", value))


def versions() -> dict[str, str]:
    """Of corejax, Python and the libraries that shape a result."""
    ours = {"corejax": VERSION, "python": platform.python_version()}
    return ours | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def without_folders(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings for a file that gets passed on: a path in `init` is cut to its last name."""
    return {name: Path(value).name if name == "init" and value else value for name, value in settings.items()}


def provenance(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The part of `metrics.json` that says what made it, from the settings of each stage."""
    return {"settings": {stage: without_folders(values) for stage, values in settings.items()}, "versions": versions()}
