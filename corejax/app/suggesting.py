"""`corejax suggest`."""

from pathlib import Path

import numpy as np
import pandas as pd

from corejax.app.current_labels import labels_so_far
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.stages.embed import read_embeddings
from corejax.classifier.features import PatchFeatures
from corejax.classifier.model import quick_model
from corejax.classifier.suggestions import similar_patches, suggest_patches
from corejax.data.labels import Labels
from corejax.errors import CorejaxError
from corejax.io.tables import write_table
from corejax.io.units import in_unit
from corejax.progress import say

_MOST = 1000


def suggestion_table(run: Run, tables: InputTables, count: int, like: int | None, seed: int) -> pd.DataFrame:
    """The patches to label next, or those most like one. `embed` must have run."""
    layout, patches = run.store.layout, len(run.store)
    if not 1 <= count <= _MOST or seed < 0 or not 0 <= (like or 0) < patches:
        raise CorejaxError(
            f"give a `count` from 1 to {_MOST:,}, a `seed` from 0 up, and a `like` from 0 to {patches - 1}"
        )
    known, source = labels_so_far(run, tables, least_classes=1), LabelRecord(run).source()
    features = PatchFeatures.of_embeddings(read_embeddings(run), layout, source)
    known = (known or Labels.of([], [])).with_classes(source.classes) if source else known
    model = quick_model(features, known) if known else None
    labelled = known.patch_ids if known else np.empty(0, int)
    if like is None:
        ids = suggest_patches(features, labelled, model, count, seed)
    else:
        ids = similar_patches(features, like, labelled, count)
    predicted = np.array(known.classes)[model.predict(features, ids)[0]] if known and model and len(ids) else ""
    return (
        in_unit(layout.table.iloc[ids], run.depth_unit)
        .assign(label="", predicted=predicted, patch=ids)
        .reset_index(drop=True)
    )


def write_suggestions(out: Path, table: pd.DataFrame) -> None:
    """Write over no file, since an earlier one may have been filled in."""
    if out.exists():
        raise CorejaxError(f"{out} exists, and may hold your labels; give `out` another name")
    write_table(out, table)
    say(f"suggest: wrote {len(table)} patches to {out}")
