"""Writing files so that a kill or a full disk never leaves half of one, and naming them by content."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol

PathLike = str | os.PathLike[str]


class Readable(Protocol):
    """A path, or anything else that opens as bytes."""

    def open(self, mode: Literal["rb"], /) -> Any: ...


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def appending(path: Path, keep_bytes: int) -> Iterator[BinaryIO]:
    """A file to append to, after dropping whatever an interrupted writer left past `keep_bytes`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(keep_bytes)
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text."""
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Replace `path` with strict JSON."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The value in a JSON file."""
    return json.loads(path.read_bytes())


def fingerprint(*values: Any) -> str:
    """A short name that changes whenever one of these JSON values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: Readable) -> str:
    """A short name that changes whenever the file's bytes do."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with `_2`, `_3`, ... added to those that repeat an earlier one in any letter case."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, count = name, 1
        while candidate.casefold() in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken[candidate.casefold()] = candidate
    return list(taken.values())


def safe_file_names(names: Iterable[str]) -> list[str]:
    """Distinct file stems that are valid on Linux, macOS and Windows."""
    stems = (re.sub(r"[^\w.-]|^[.-]|\.$", "_", name[:50]) for name in names)
    return distinct(re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", stem) for stem in stems)
