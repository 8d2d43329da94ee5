"""Describing the user's own encoder, augmentation or method in a run folder, which holds no code.

The description has a fingerprint of the code, so that an edit starts a new training. It covers the bytecode, and the
constants, functions and classes that this refers to, outside installed packages. Comments do not count.
"""

import dataclasses
import functools
import inspect
import sys
import sysconfig
import types
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from corejax.io.files import fingerprint

_INSTALLED = [*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1])]


def _is_installed(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "builtins")
    file = getattr(module, "__file__", None) or ""
    is_built_in = module is not None and module.__name__ in sys.stdlib_module_names
    return is_built_in or "site-packages" in file or any(Path(file).is_relative_to(root) for root in _INSTALLED)


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(c) for c in code.co_consts if isinstance(c, types.CodeType)))


def _definition(value: Any) -> list[Any]:
    """What a function or a class is made of."""
    if isinstance(value, type):
        members = {name: getattr(x, "fget", getattr(x, "__func__", x)) for name, x in vars(value).items()}
        return [value.__bases__, {n: x for n, x in members.items() if not n.startswith("__") or n == "__call__"}]
    used = {name: value.__globals__[name] for name in _names_in(value.__code__) & value.__globals__.keys()}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, inspect.getclosurevars(value).nonlocals, used]


def _contents(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """A value as JSON that is the same in every process."""
    value = inspect.unwrap(value) if callable(value) and not isinstance(value, type) else value
    if value is None or isinstance(value, bool | int | float | str) or id(value) in enclosing:
        return None if id(value) in enclosing else value
    parts: Any = [type(value)]
    if isinstance(value, type | types.FunctionType):
        parts = [value.__qualname__] if _is_installed(value) else _definition(value)
    elif isinstance(value, types.CodeType):
        parts = [value.co_code.hex(), value.co_consts, value.co_names]
    elif isinstance(value, types.ModuleType):
        parts = [value.__name__]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value if isinstance(value, Sequence) else sorted(value, key=repr)
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        parts = [str(value.dtype), value.shape, zlib.crc32(np.asarray(value).tobytes())]
    elif dataclasses.is_dataclass(value):
        parts += [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif not _is_installed(type(value)):
        parts += [getattr(value, "__dict__", None)]
    return [_contents(part, (*enclosing, id(value))) for part in parts]


def _name(value: Any) -> str:
    value = getattr(value, "objective", value)
    value = getattr(value, "func", value)
    return getattr(value, "__name__", type(value).__name__)


def describe_part(value: object) -> str:
    """As in "own Byol 3fa2c1d0"."""
    return f"own {_name(value)} {fingerprint(_contents(value))[:8]}"
