"""How options are spelled on the command line."""

import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any

PAIRS = {"groups": "--group", "columns": "--column"}  # each takes NAME=VALUE, and may be repeated

_KEYWORD = re.compile(r'`([a-z_]+)(?:=\{"(.*?)": "(.*?)"\})?`')


def flag(name: str) -> str:
    """A keyword's name on the command line."""
    return PAIRS.get(name, "--" + name.replace("_", "-"))


def with_flags(text: str, keywords: Collection[str]) -> str:
    """A message with each of these keywords, where it stands in backticks, respelled as its flag."""

    def respelled(match: re.Match[str]) -> str:
        name, key, value = match.groups()
        if name not in keywords:
            return match[0]
        return flag(name) if key is None else f'{flag(name)} "{key}={value}"'

    return _KEYWORD.sub(respelled, text)


def as_command_line(options: Mapping[str, Any]) -> str:
    """Options as a user would type them."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif isinstance(value, Mapping):
            for key, entry in value.items():
                words += [flag(name), f"{key}={entry if isinstance(entry, str) else ','.join(entry)}"]
        else:
            words += [flag(name), str(value)]
    return shlex.join(words)
