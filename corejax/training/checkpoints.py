"""All use of Orbax. Arrays are saved from the host, so they open on any number of devices."""

import contextlib
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from corejax.errors import CorejaxError
from corejax.io.files import read_json, reading, replacing_folder, write_json

Notes = dict[str, Any]  # JSON that is saved beside the arrays, with the training's "history"

_NOTES = "notes.json"
_MEND = "copy it again, or delete it to train anew"


def _alone() -> ocp.options.MultiprocessingOptions:
    """This process reads or writes without waiting for the others."""
    return ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})


def _handler() -> ocp.PyTreeCheckpointHandler:
    return ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_compression=False, multiprocessing_options=_alone())


def _crc(tree: Any) -> int:
    """Orbax does not notice a change within an array. The sum does not depend on the order of the tree's leaves."""
    return sum(zlib.crc32(np.ravel(x).view(np.uint8).data) for x in jax.tree.leaves(tree))


def _summary(tree: Any) -> Notes:
    return {"crc": _crc(tree), "bytes": sum(x.nbytes for x in jax.tree.leaves(tree))}


def _restored(folder: Path, notes_path: Path, restore: Callable[[], Any]) -> tuple[Any, Notes]:
    """Sizes are checked first, because a short file makes Orbax print a traceback for each read that is under way."""
    with reading(folder, _MEND):
        notes = read_json(notes_path)
        size = sum(path.stat().st_size for path in (folder / "arrays").rglob("*") if path.is_file())
        if "history" not in notes or size < notes.get("bytes", 0):
            raise ValueError("it is not whole")
        tree = restore()
        if "crc" in notes and notes["crc"] != _crc(tree):
            raise ValueError("the arrays have changed")
    return tree, notes


@contextlib.contextmanager
def _writing(folder: Path, tree: Any) -> Iterator[None]:
    """Turns a failed write into one line, and blanks the absolute path that Orbax puts in its markers."""
    mend = "free some space and run this again"
    if sum(x.nbytes for x in jax.tree.leaves(tree)) * 1.05 > shutil.disk_usage(folder).free:
        raise CorejaxError(f"cannot write {folder}: the disk is full; {mend}")
    try:
        yield
    except ValueError as error:  # how TensorStore reports a failed write
        raise CorejaxError(f"cannot write {folder}: {str(error).split(' [')[0].rpartition(': ')[2]}; {mend}") from error
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")


def exists(folder: Path) -> bool:
    """Whether `save` has written there."""
    return (folder / _NOTES).exists()


def save(folder: Path, tree: Any, notes: Notes) -> None:
    """Replace a folder with a tree of arrays and its notes."""
    tree = jax.tree.map(np.asarray, tree)
    with replacing_folder(folder) as partial, _writing(partial, tree):
        with ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as checkpointer:
            checkpointer.save(partial.resolve() / "arrays", tree)
        write_json(partial / _NOTES, notes | _summary(tree))


def load(folder: Path) -> tuple[Any, Notes]:
    """What `save` wrote, as nested dicts of NumPy arrays."""
    with ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as checkpointer:
        return _restored(folder, folder / _NOTES, lambda: checkpointer.restore(folder.resolve() / "arrays"))


def _manager(folder: Path, read_only: bool) -> ocp.CheckpointManager:
    """Orbax's own `read_only` logs warnings. Without it, a manager that is not asked to save still writes nothing."""
    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else 1,
        create=False,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        multiprocessing_options=_alone(),
    )
    handlers = {"arrays": _handler(), "notes": ocp.JsonCheckpointHandler(_NOTES, multiprocessing_options=_alone())}
    return ocp.CheckpointManager(folder.resolve(), options=options, item_handlers=handlers)


def latest_step(folder: Path) -> int | None:
    """The step of the newest whole checkpoint that `save_step` wrote."""
    return max(ocp.utils.checkpoint_steps(folder.resolve()), default=None) if folder.is_dir() else None


def save_step(folder: Path, step: int, tree: Any, notes: Notes) -> None:
    """Add a step's checkpoint to a folder. Once it is whole, Orbax deletes the earlier one."""
    folder.mkdir(parents=True, exist_ok=True)
    items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(tree), notes=ocp.args.JsonSave(notes | _summary(tree)))
    with _writing(folder, tree), _manager(folder, read_only=False) as manager:
        manager.save(step, args=items)


def load_step(folder: Path, step: int, like: Any) -> tuple[Any, Notes]:
    """What `save_step` wrote, as NumPy arrays in the structure of `like`."""
    items, path = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(like)), folder / str(step)
    with _manager(folder, read_only=True) as manager:
        return _restored(path, path / "notes" / _NOTES, lambda: manager.restore(step, args=items)["arrays"])
