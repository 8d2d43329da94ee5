"""Sending a Python object from the first process of a `jax.distributed` job to the others."""

import io
import pickle
import zlib
from typing import Any

import cloudpickle
import jax
import numpy as np
from jax.experimental import multihost_utils

from corejax.errors import CorejaxError, on_every_host

_PIECE_BYTES = 2**20  # of one size, so that the transfer compiles once
_CHECKED_ROWS = 16


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array[:: max(len(array) // _CHECKED_ROWS, 1)].tobytes())


def _mapped_again(path: str, checksum: int, *view: Any) -> np.ndarray:
    shape, dtype, offset, strides = view
    array = np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
    if _checksum(array) != checksum:
        raise ValueError(f"{path} differs from the first host's")
    return array


class _Pickler(cloudpickle.Pickler):
    """Sends a memory-mapped array, such as the patch store, as its place in its file."""

    def reducer_override(self, value: Any) -> Any:
        whole = value
        while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
            whole = whole.base
        if not (isinstance(whole, np.memmap) and whole.filename):
            return super().reducer_override(value)
        offset = whole.offset + value.ctypes.data - whole.ctypes.data
        return _mapped_again, (whole.filename, _checksum(value), value.shape, value.dtype, offset, value.strides)


def broadcast(value: Any) -> Any:
    """The first process's `value`, on every process. All must call this together."""
    is_first, written = jax.process_index() == 0, io.BytesIO()
    _Pickler(written).dump(value)
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(written.tell())))
    written.seek(0)
    pieces = [
        multihost_utils.broadcast_one_to_all(np.frombuffer(written.read(_PIECE_BYTES).ljust(_PIECE_BYTES), np.uint32))
        for _ in range(0, size, _PIECE_BYTES)
    ]
    fault = None
    try:
        value = value if is_first else pickle.loads(np.concatenate(pieces).data)
    except (OSError, TypeError, ValueError) as error:
        fault = error
    if (failed := multihost_utils.process_allgather(fault is not None)).any():
        raise on_every_host(
            CorejaxError(
                f"process {failed.argmax()} cannot read the files of the first{f' ({fault})' if fault else ''};"
                " put the run folder on a disk that all hosts see at one path"
            )
        )
    return value
