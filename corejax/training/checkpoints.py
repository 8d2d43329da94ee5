"""Orbax checkpoints. Arrays are saved from the host, so they open on any number of devices."""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from corejax.data.files import read_json, write_json
from corejax.errors import CorejaxError

_NOTES = "notes.json"  # written last: a checkpoint without it does not count


def _checkpointer() -> ocp.Checkpointer:
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def exists(folder: Path) -> bool:
    """Whether a whole checkpoint is there."""
    return (folder / _NOTES).exists()


def remove(folder: Path) -> None:
    """Delete a checkpoint so that a kill midway leaves nothing that counts."""
    (folder / _NOTES).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def save(folder: Path, tree: Any, notes: dict[str, Any]) -> None:
    """Write a tree of arrays, and JSON notes beside it."""
    remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if sum(np.asarray(x).nbytes for x in jax.tree.leaves(tree)) * 1.05 > shutil.disk_usage(folder).free:
        raise CorejaxError(f"cannot write {folder}: the disk is full; free some space and run this again")
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve() / "arrays", jax.tree.map(np.asarray, tree))
    except ValueError as error:  # how TensorStore reports a failed write
        remove(folder)
        raise CorejaxError(
            f"cannot write {folder}: {str(error).split(' [')[0].rpartition(': ')[2]};"
            " free some space and run this again"
        ) from error
    for marker in folder.glob("arrays/commit_success.txt"):
        marker.write_bytes(b"")  # Orbax puts the absolute path in it, and run folders get passed on
    write_json(folder / _NOTES, notes)


def read_notes(folder: Path) -> dict[str, Any]:
    """The notes saved with a checkpoint."""
    return read_json(folder / _NOTES)


def load(folder: Path, like: Any = None) -> Any:
    """The saved tree, as NumPy arrays: nested dicts, or in the structure of `like`."""
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(folder.resolve() / "arrays", item=like)
    except (ValueError, FileNotFoundError) as error:
        raise CorejaxError(f"{folder} is damaged; copy it again, or delete it to train anew") from error


def latest(folder: Path) -> Path | None:
    """The newest whole checkpoint among a folder's numbered ones."""
    return max(
        (notes.parent for notes in folder.glob(f"[0-9]*/{_NOTES}")), key=lambda path: int(path.name), default=None
    )
