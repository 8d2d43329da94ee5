"""The command line, built from the signatures and docstrings of the functions in `corejax`."""

import contextlib
import dataclasses
import inspect
import logging
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import docstring_parser
from cyclopts import App, CycloptsError, Group, Parameter

from corejax import hosts
from corejax.app import commands, petro_commands
from corejax.app.choices import STAGE_OPTIONS
from corejax.app.flags import PAIRS, flag, with_flags
from corejax.errors import CorejaxError
from corejax.settings.base import value_type
from corejax.version import VERSION

_COMMANDS: list[Callable[..., Any]] = [
    commands.demo, commands.run, commands.sections, commands.trays, commands.ingest, commands.pretrain,
    commands.label, commands.labels, commands.suggest, commands.classify, commands.finetune, commands.log,
    commands.measurements, commands.shares, commands.report, commands.predict, commands.encoders, commands.export,
]  # fmt: skip
_PETRO_COMMANDS: list[Callable[..., Any]] = [petro_commands.train, petro_commands.predict]
_ON_SEVERAL_HOSTS = (commands.run, commands.pretrain, commands.finetune, commands.predict, *_PETRO_COMMANDS)
# These print their table, unless it has an `out` to go to.
_PRINTING = (
    commands.labels,
    commands.measurements,
    commands.shares,
    commands.suggest,
    commands.encoders,
    petro_commands.predict,
)
_HOST_OPTIONS = {
    "distributed": (bool, "join a TPU slice, or a Slurm or MPI job with a task for each GPU"),
    "coordinator": (str, "without one of those: HOST:PORT, where the first process listens"),
    "processes": (int, "with `coordinator`: how many there are"),
    "process_id": (int, "with `coordinator`: this one's number, from 0"),
}


def _is_argument(parameter: inspect.Parameter) -> bool:
    """A parameter without a default is an argument and not an option, apart from `out`."""
    return parameter.default is parameter.empty and parameter.name != "out"


_PARAMETERS = [p for function in _COMMANDS + _PETRO_COMMANDS for p in inspect.signature(function).parameters.values()]
_KEYWORDS = {parameter.name for parameter in _PARAMETERS if not _is_argument(parameter)}.union(
    _HOST_OPTIONS, *(stage.names() for stage in STAGE_OPTIONS.values())
)


def _option(name: str, kind: Any, help: str, default: Any = None, **form: Any) -> inspect.Parameter:
    """One option. It has no default here, so that one that is left out keeps the function's own, or the run's."""
    help = with_flags(help, _KEYWORDS)
    annotation = Annotated[
        kind, Parameter(**{"name": flag(name), "help": help, "negative": (), "show_default": False} | form)
    ]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _own_option(parameter: inspect.Parameter, help: str) -> inspect.Parameter:
    """One of the function's named parameters."""
    name, default, help = parameter.name, parameter.default, help.replace("\n", " ").removesuffix(".")
    if _is_argument(parameter):
        annotation = Annotated[str, Parameter(help=with_flags(help, _KEYWORDS))]
        return inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation=annotation)
    if name in PAIRS or default == ():
        return _option(name, list[str], f"{help}; may be repeated")
    if default is True:
        return _option(name, bool, help, negative=flag(f"no_{name}"))
    kind = next((kind for kind in (bool, int, float) if parameter.annotation in (kind, kind | None)), str)
    if default is parameter.empty:
        return _option(name, kind, help, default)
    return _option(name, kind, f"{help} (default: {default})" if default else help)


def _setting_option(field: dataclasses.Field, group: Group) -> inspect.Parameter:
    kind, help = value_type(field), field.metadata["help"]
    if kind is bool:
        help += "" if field.default is None else f" (default: {'on' if field.default else 'off'})"
        return _option(field.name, bool, help, group=group, negative=flag(f"no_{field.name}"))
    help += f"; one of {', '.join(field.metadata['choices'])}" if field.metadata["choices"] else ""
    return _option(
        field.name, kind, help if field.default is None else f"{help} (default: {field.default})", group=group
    )


def _settings_options(keywords: inspect.Parameter) -> list[inspect.Parameter]:
    """The options that `**options: Unpack[...]` stands for, in a group for each stage."""
    names = typing.get_args(keywords.annotation)[0].__annotations__.keys()
    found: dict[str, inspect.Parameter] = {}
    for stage, spec in STAGE_OPTIONS.items():
        if set(spec.settings.names()) <= names:
            group = Group.create_ordered(f"Options of {stage}")
            for field in dataclasses.fields(spec.settings):
                found.setdefault(field.name, _setting_option(field, group))
    return list(found.values())


def _pairs(name: str, texts: list[str]) -> dict[str, Any]:
    """NAME=VALUE options as a dict. A group that is named twice gets both lists of classes."""
    pairs: dict[str, Any] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise CorejaxError(f"`{name}` {text}: write NAME=VALUE")
        pairs[key] = [*pairs.get(key, []), value] if name == "groups" else value
    return pairs


def _call(function: Callable[..., Any], arguments: tuple[str, ...], options: dict[str, Any]) -> None:
    place = {name: options.pop(name) for name in _HOST_OPTIONS if name in options}
    if place:
        hosts.connect(**{name: value for name, value in place.items() if name != "distributed"})
    options |= {name: _pairs(name, options[name]) for name in PAIRS if name in options}
    result = function(*arguments, **options)
    if function in _PRINTING and "out" not in options and hosts.is_first():
        print(result.to_string(index=False, na_rep="-"))


def _add_command(app: App, function: Callable[..., Any], order: int) -> None:
    doc = docstring_parser.parse(function.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)
    helps, parameters = {entry.arg_name: entry.description or "" for entry in doc.params}, []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters += _settings_options(parameter)
        elif not isinstance(parameter.annotation, str):  # a quoted type is an object that only Python can give
            parameters.append(_own_option(parameter, helps[parameter.name]))
    if function in _ON_SEVERAL_HOSTS:
        group = Group.create_ordered("Several hosts")
        parameters += [_option(name, kind, help, group=group) for name, (kind, help) in _HOST_OPTIONS.items()]

    def command(*arguments: str, **options: Any) -> None:
        _call(function, arguments, options)

    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    help = f"{doc.short_description}\n\n{' '.join((doc.long_description or '').split())}"
    app.command(command, name=function.__name__, help=help, sort_key=order)


def _app() -> App:
    form: dict[str, Any] = {"help_format": "plaintext", "result_action": "return_value"}
    app = App("corejax", help="Core scans and a few labels to a downhole log.", version=f"corejax {VERSION}", **form)
    petro = app.command(App("petro", help="Thin sections: train, predict.", sort_key=len(_COMMANDS), **form))
    for parent, functions in [(app, _COMMANDS), (petro, _PETRO_COMMANDS)]:
        for order, function in enumerate(functions):
            _add_command(parent, function, order)
    return app


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Show a failure that the user can mend without a traceback, with its options as flags, and exit."""
    try:
        yield
    except CorejaxError as error:
        hosts.limit_exit_wait()
        sys.exit("\n".join(f"error: {with_flags(line, _KEYWORDS)}" for line in str(error).splitlines()))
    except OSError as error:
        hosts.limit_exit_wait()
        sys.exit(f"error: {error}; mend that and run the command again")
    except KeyboardInterrupt:
        hosts.limit_exit_wait()
        print("stopped; run the same command again to go on", file=sys.stderr)
        sys.exit(130)


def main(arguments: list[str] | None = None) -> None:
    """Run a command."""
    try:
        command, bound, _ = _app().parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    for library in ("tifffile", "lasio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)  # we name a faulty file ourselves
    with plain_errors():
        command(*bound.args, **bound.kwargs)
