"""Atomic writes, so that a kill or a full disk never leaves half a file, and checksums to find damage."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol

from corejax.errors import CorejaxError

PathLike = str | os.PathLike[str]

_CHECKED_PIECES, _PIECE_BYTES = 256, 2**16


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
def replacing_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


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


@contextlib.contextmanager
def reading(path: Path, mend: str) -> Iterator[None]:
    """Around the parsing of a file that corejax wrote: any failure then names the file as damaged."""
    try:
        yield
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise CorejaxError(f"{path} is missing or damaged; {mend}") from error


def checksum(path: Path, size: int | None = None) -> str | None:
    """A checksum of a file, or of its first `size` bytes. None if it is missing, or shorter than that.

    Of more than 16 MiB, only that much is read, in evenly spaced pieces.
    """
    if not path.is_file():
        return None
    size = path.stat().st_size if size is None else size
    if path.stat().st_size < size:
        return None
    crc = 0
    with path.open("rb") as file:
        for start in range(0, size, max(size // _CHECKED_PIECES, _PIECE_BYTES)):
            file.seek(start)
            crc = zlib.crc32(file.read(min(_PIECE_BYTES, size - start)), crc)
    return f"{size}:{crc:08x}"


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
