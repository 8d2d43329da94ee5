"""Each patch's embedding under the run's encoder: computed once, and kept beside the encoder."""

from pathlib import Path

import numpy as np

from corejax.data.files import PathLike, appending, read_json, write_json
from corejax.data.store import Store
from corejax.workflows.folder import Run, writing

_DTYPE = np.dtype("<f2")


def _extend(encoder: Path, store: Store, done: int) -> None:
    from corejax.training import inference
    from corejax.training.trained import Trained

    trained = Trained.load(encoder / "weights")
    origin = {"sources": len(store.sources), "store": store.fingerprint}

    def write(first: int, rows: np.ndarray) -> None:
        width = rows.shape[1]
        with appending(encoder / "embeddings.bin", first * width * _DTYPE.itemsize) as file:
            file.write(rows.astype(_DTYPE, copy=False).data)
        write_json(encoder / "embeddings.json", {"patches": first + len(rows), "width": width} | origin)

    inference.embed(trained.network, trained.variables, store.patches, done, write)


def current_embeddings(run: Run) -> np.ndarray:
    """float16 [N, D], memory-mapped. Only the patches that have none yet are embedded."""
    store, encoder = run.store(), run.inside(run.require("pretrain")["folder"])
    notes, data = encoder / "embeddings.json", encoder / "embeddings.bin"
    saved = read_json(notes) if notes.exists() and data.exists() else None
    if saved and saved["store"] == store.head(saved["sources"]).fingerprint:
        done = min(saved["patches"], data.stat().st_size // (saved["width"] * _DTYPE.itemsize))
    else:
        notes.unlink(missing_ok=True)
        done = 0
    if done < len(store):
        _extend(encoder, store, done)
    return np.asarray(np.memmap(data, _DTYPE, "r", shape=(len(store), read_json(notes)["width"])))


def embeddings(folder: PathLike) -> np.ndarray:
    """The embeddings of a pretrained run: float16 [N, D], in the order of the rows of `predictions.csv`."""
    with writing(folder) as run:
        return current_embeddings(run)
