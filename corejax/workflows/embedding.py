"""Each patch's embedding under the run's encoder: computed once, and kept beside the encoder."""

from pathlib import Path

import numpy as np

from corejax.data.files import PathLike, appending, read_json, write_json
from corejax.data.store import Store
from corejax.progress import progress
from corejax.workflows.folder import Run, writing

_DTYPE = np.dtype("<f2")
_BATCHES_PER_COMMIT = 32


def _extend(encoder: Path, store: Store, done: int, width: int) -> None:
    from corejax.training import inference
    from corejax.training.trained import Trained

    trained, limit = Trained.load(encoder / "weights"), np.finfo(_DTYPE).max
    at_once = _BATCHES_PER_COMMIT * inference.batch_size_for(trained.network)
    with progress("embed", len(store), "patches", done) as advance:
        while done < len(store):
            patches = store.patches[done : done + at_once]
            batch = inference.apply(trained.network, trained.variables, patches, "embedding")
            with appending(encoder / "embeddings.bin", done * width * _DTYPE.itemsize) as file:
                file.write(batch.clip(-limit, limit).astype(_DTYPE).data)
            done, width = done + len(batch), batch.shape[1]
            advance(len(batch))
            saved = {"patches": done, "width": width, "sources": len(store.sources), "store": store.fingerprint}
            write_json(encoder / "embeddings.json", saved)


def current_embeddings(run: Run) -> np.ndarray:
    """float16 [N, D], memory-mapped. Only the patches that have none yet are embedded."""
    store, encoder = run.store(), run.inside(run.require("pretrain")["folder"])
    notes, data = encoder / "embeddings.json", encoder / "embeddings.bin"
    saved = read_json(notes) if notes.exists() and data.exists() else None
    if saved and saved["store"] == store.head(saved["sources"]).fingerprint:
        done, width = min(saved["patches"], data.stat().st_size // (saved["width"] * _DTYPE.itemsize)), saved["width"]
    else:
        notes.unlink(missing_ok=True)
        done, width = 0, 0
    if done < len(store):
        _extend(encoder, store, done, width)
    return np.asarray(np.memmap(data, _DTYPE, "r", shape=(len(store), read_json(notes)["width"])))


def embeddings(folder: PathLike) -> np.ndarray:
    """The embeddings of a pretrained run: float16 [N, D], in the order of the rows of `predictions.csv`."""
    with writing(folder) as run:
        return current_embeddings(run)
