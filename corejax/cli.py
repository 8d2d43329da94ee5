"""The command line. Each command calls the function of the same name in `corejax`."""

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator
from typing import Any

import corejax
from corejax import hosts, settings


class _Pairs(argparse.Action):
    """Collects NAME=VALUE options in a dict. A group that is named twice gets both lists of classes."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, text: Any, option: str | None = None) -> None:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            parser.error(f"{option} takes {self.metavar}")
        pairs = vars(namespace).setdefault(self.dest, {})
        pairs[name] = [*pairs.get(name, []), value] if self.dest == "groups" else value


ARGUMENTS: dict[str, dict[str, Any]] = {
    "folder": {"metavar": "DIR", "help": "the run folder"},
    "sections": {"metavar": "SECTIONS", "help": "table of hole,image,top_m,bottom_m; or of image,x_m,y_m[,z_m]"},
    "images": {"metavar": "IMAGES", "help": "a folder of images (in class folders, to train), a table, or tfds:NAME"},
    "source": {"metavar": "FOLDER", "help": "a folder of scans; or a SECTIONS table, to draw only its sheet"},
    "--summary": {
        "metavar": "TABLE",
        "help": "an IODP or ICDP section summary (default: depths are in the file names)",
    },
    "--geometry": {"choices": ["flat", "cylinder"], "help": "cylinder for 360° scans (default: flat)"},
    "--numbered-cc": {
        "action": "store_true",
        "help": "an image numbered one past its core's last section is the core catcher",
    },
    "--out": {"metavar": "DIR", "required": True, "help": "where to write"},
    "--labels": {
        "metavar": "LABELS",
        "help": "table of hole,top_m,bottom_m,label or of hole,depth_m,x_mm,label (default: the run's own)",
    },
    "--expert": {"metavar": "TABLE", "help": "an expert's intervals, with percentages or classes, to compare with"},
    "--group": {
        "dest": "groups",
        "action": _Pairs,
        "metavar": "NAME=CLASS,CLASS",
        "help": "a group of classes to log; may be repeated",
    },
    "--column": {
        "dest": "columns",
        "action": _Pairs,
        "metavar": "NAME=HEADING",
        "help": 'which column is meant, as in "top=Top Depth [m]"; may be repeated',
    },
    "--hole": {"help": "the hole of a table that has no hole column"},
    "--append": {"action": "store_true", "help": "keep the sections that the run holds and the table does not list"},
    "--retrain": {"action": "store_true", "help": "train anew if sections were added since the encoder was trained"},
    "--redo": {"action": "store_true", "help": "classify even if nothing changed, in place of a fine-tuned result"},
    "--port": {"type": int, "help": "on 127.0.0.1 (default: a free one)"},
    "--no-browser": {"dest": "browser", "action": "store_false", "help": "only print the address"},
    "--count": {"type": int, "help": "how many patches"},
    "--like": {"type": int, "metavar": "PATCH", "help": "list the patches that look most like this one"},
    "--seed": {"type": int, "help": "another seed gives other suggestions"},
    "--length-m": {"type": float, "help": "length of the generated hole"},
    "--px-per-mm": {"type": float, "help": "resolution of the generated scans"},
}

_OUT_FILES: dict[str, dict[str, Any]] = {
    "petro predict": {"metavar": "FILE"},
    "suggest": {"metavar": "FILE"},
    "sections": {
        "metavar": "FILE",
        "required": False,
        "help": "the table, with the sheet beside it (default: sections.csv)",
    },
}
_ON_SEVERAL_HOSTS = ("run", "pretrain", "finetune", "predict", "petro train", "petro predict")
_HOST_ARGUMENTS: dict[str, dict[str, Any]] = {
    "--distributed": {
        "action": "store_true",
        "help": "join a TPU slice, or a Slurm or MPI job with a task for each GPU",
    },
    "--coordinator": {"metavar": "HOST:PORT", "help": "without one of those: where the first process listens"},
    "--processes": {"type": int, "metavar": "N", "help": "with --coordinator: how many there are"},
    "--process-id": {"type": int, "metavar": "N", "help": "with --coordinator: this one's number, from 0"},
}
_CHAIN = [settings.IngestSettings, settings.PretrainSettings, settings.ClassifySettings, settings.LogSettings]
_COMMANDS: dict[str, tuple[str, str, list[Any]]] = {  # name: help, arguments, settings
    "demo": ("generate a hole and run the whole chain on it, offline", "--out --length-m --px-per-mm", _CHAIN),
    "run": (
        "ingest, pretrain, classify, log and report",
        "sections --labels --out --expert --group --column --hole --append --retrain",
        _CHAIN,
    ),
    "sections": (
        "draft a SECTIONS table from a folder, and draw a contact sheet",
        "source --summary --out --geometry --numbered-cc --column",
        [settings.IngestSettings],
    ),
    "ingest": ("cut scans into patches", "sections --out --append --column", [settings.IngestSettings]),
    "pretrain": ("train an encoder without labels", "folder --retrain", [settings.PretrainSettings]),
    "classify": (
        "give every patch a class, from a few labels",
        "folder --labels --column --hole --redo",
        [settings.ClassifySettings],
    ),
    "finetune": ("train a ResNet on the SVM's classes", "folder", [settings.FinetuneSettings]),
    "log": (
        "write the downhole log, intervals and LAS",
        "folder --expert --group --column --hole",
        [settings.LogSettings],
    ),
    "report": ("write one page that shows it all", "folder", []),
    "label": ("label patches in the browser", "folder --labels --port --no-browser --column --hole", []),
    "suggest": ("list the patches to label next", "folder --labels --out --count --like --seed --column --hole", []),
    "predict": ("apply a trained run to new sections", "folder sections --out --column", []),
    "petro train": ("train a classifier on labelled photographs", "images --out --column", [settings.PetroSettings]),
    "petro predict": ("label new photographs, and write image,label,confidence", "folder images --out --column", []),
}


def add_settings(parser: argparse.ArgumentParser, classes: list[type[settings.Settings]]) -> None:
    """An option for each field of these settings."""
    seen = set()
    for kind in classes:
        group = parser.add_argument_group(kind.__name__.removesuffix("Settings").lower() + " options")
        for field in dataclasses.fields(kind):
            if field.name in seen:
                continue
            seen.add(field.name)
            value_type, choices = settings.value_type(field), field.metadata["choices"]
            form: dict[str, Any] = {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
            if value_type is not bool:
                form = {
                    "type": value_type,
                    "metavar": "|".join(choices) or {int: "N", float: "X", str: "TEXT"}[value_type],
                }
            default = "" if field.default is None or value_type is bool else f" (default: {field.default})"
            group.add_argument(
                settings.flag(field.name), help=field.metadata["help"] + default, default=argparse.SUPPRESS, **form
            )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="corejax", description="Core scans and a few labels to a downhole log.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    petro = commands.add_parser("petro", help="thin sections: train, predict").add_subparsers(
        required=True, metavar="COMMAND"
    )
    for name, (summary, arguments, classes) in _COMMANDS.items():
        parent = petro if name.startswith("petro ") else commands
        command = parent.add_parser(
            name.split()[-1], help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        command.set_defaults(function=name)
        for argument in arguments.split():
            changes = _OUT_FILES.get(name, {}) if argument == "--out" else {}
            command.add_argument(argument, **ARGUMENTS[argument] | changes)
        add_settings(command, classes)
        if name in _ON_SEVERAL_HOSTS:
            group = command.add_argument_group("several hosts")
            for argument, form in _HOST_ARGUMENTS.items():
                group.add_argument(argument, **form)
    return parser


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Show a failure that the user can mend without a traceback, and exit."""
    try:
        yield
    except corejax.CorejaxError as error:
        sys.exit("\n".join(f"error: {line}" for line in str(error).splitlines()))
    except OSError as error:
        sys.exit(f"error: {error}; mend that and run the command again")
    except KeyboardInterrupt:
        print("stopped; run the same command again to go on", file=sys.stderr)
        sys.exit(130)


def main(arguments: list[str] | None = None) -> None:
    """Run a command."""
    options = vars(_parser().parse_args(arguments))
    place = {name: options.pop(name) for name in ("coordinator", "processes", "process_id") if name in options}
    with plain_errors():
        if options.pop("distributed", False) or place:
            hosts.connect(**place)
        function: Any = functools.reduce(getattr, options.pop("function").split(), corejax)
        function(**options)
