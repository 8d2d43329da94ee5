"""Describing the user's own encoder, augmentation or method in a run folder, which holds no code.

The description has a fingerprint of the code, so that an edit starts a new training. It covers the bytecode, and the
constants, functions and classes that this refers to, outside installed packages. Comments do not count.
"""

import argparse
import contextlib
import dataclasses
import dis
import functools
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from corejax import hosts
from corejax.io.files import fingerprint

_INSTALLED = [*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1])]


def _is_installed(value: Any) -> bool:
    """Whether a module, class or function is from Python itself or from an installed package."""
    if isinstance(value, types.FunctionType):  # its own name may be that of a function that it wraps
        module = sys.modules.get(value.__globals__.get("__name__", ""))
    else:
        module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None) or ""
    is_built_in = module is not None and module.__name__ in sys.stdlib_module_names
    return is_built_in or "site-packages" in file or any(Path(file).is_relative_to(root) for root in _INSTALLED)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*dis.get_instructions(code), *(instruction for part in inner for instruction in _instructions(part))]


def _closure(function: types.FunctionType) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # a cell may still be empty
        return dict(
            zip(function.__code__.co_freevars, (c.cell_contents for c in function.__closure__ or ()), strict=True)
        )
    return {}


def _function_parts(function: types.FunctionType) -> list[Any]:
    """Its code, and the values that it reads. Of a module or a namespace, only the attributes that it names count."""
    if _is_installed(function):
        made_with = _closure(function) if "<locals>" in function.__qualname__ else {}  # such as an initialiser's scale
        return [function.__qualname__, getattr(function, "__wrapped__", None), made_with]
    instructions = _instructions(function.__code__)
    names = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    attributes = {i.argval for i in instructions if i.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    values = {name: function.__globals__[name] for name in names} | _closure(function)
    for name, value in values.items():
        is_own_module = isinstance(value, types.ModuleType) and not _is_installed(value)
        if is_own_module or isinstance(value, argparse.Namespace | types.SimpleNamespace):
            values[name] = {attribute: x for attribute, x in vars(value).items() if attribute in attributes}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, values]


def _class_parts(kind: type) -> list[Any]:
    if _is_installed(kind):
        return [kind.__qualname__]
    special = {"__call__", "__post_init__"} | (set() if "__dataclass_params__" in vars(kind) else {"__init__"})
    members = {name: x for name, x in vars(kind).items() if not name.startswith("__") or name in special}
    return [kind.__bases__, {name: getattr(x, "fget", getattr(x, "__func__", x)) for name, x in members.items()}]


def _parts(value: Any) -> Iterable[Any]:
    """What a value is made of."""
    match value:
        case type():
            return _class_parts(value)
        case types.FunctionType():
            return _function_parts(value)
        case types.CodeType():
            return [value.co_code.hex(), value.co_consts, value.co_names]
        case types.ModuleType():
            return [value.__name__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case Mapping():
            return sorted(value.items(), key=lambda item: str(item[0]))
        case list() | tuple() | set() | frozenset():
            return value if isinstance(value, Sequence) else sorted(value, key=repr)
        case np.ndarray() | np.generic() | jax.Array():
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
            return [str(array.dtype), array.shape, zlib.crc32(array.tobytes())]
        case argparse.Namespace() | types.SimpleNamespace():
            return [vars(value)]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    if _is_installed(type(value)):  # a jitted function is known by what it wraps
        return [type(value), getattr(value, "__wrapped__", None), getattr(value, "__name__", None)]
    return [type(value), getattr(value, "__dict__", None)]


def _contents(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """A value as JSON that is the same in every process."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return None if id(value) in enclosing else [_contents(part, (*enclosing, id(value))) for part in _parts(value)]


def _name(value: Any) -> str:
    value = getattr(value, "objective", value)
    value = getattr(value, "func", value)
    return getattr(value, "__name__", type(value).__name__)


def describe_part(value: object) -> str:
    """As in "own Byol 3fa2c1d0". The first host speaks for all, since the code may read its rank."""
    return hosts.on_first(lambda: f"own {_name(value)} {fingerprint(_contents(value))[:8]}")
