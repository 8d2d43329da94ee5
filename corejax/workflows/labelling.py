"""`corejax label` and `corejax suggest`."""

import contextlib
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
from werkzeug.serving import make_server

from corejax.classifier.evidence import Evidence
from corejax.classifier.suggestions import similar_patches, suggest_patches
from corejax.data.files import PathLike
from corejax.data.labels import Labels, match_labels, read_label_rows
from corejax.data.layout import CoreLayout, Layout
from corejax.data.splits import Blocks
from corejax.data.store import Store
from corejax.data.tables import ColumnChoices, read_table, write_table
from corejax.errors import CorejaxError
from corejax.labelling.book import LabelBook
from corejax.labelling.learner import Learner, quick_model
from corejax.labelling.server import Session, create_app
from corejax.labelling.views import CoreViews
from corejax.progress import say
from corejax.workflows.classifying import holes_of
from corejax.workflows.embedding import current_embeddings
from corejax.workflows.folder import Run, writing
from corejax.workflows.saved_labels import mark_seen, page_labels, saved_labels


def _opened(folder: PathLike) -> tuple[Run, Store, Evidence]:
    with writing(folder) as run:
        store = run.store()
        return run, store, Evidence.of_embeddings(current_embeddings(run), store.layout)


def _labels_so_far(
    path: PathLike, layout: Layout, hole: str | None, columns: ColumnChoices
) -> tuple[pd.DataFrame, Labels]:
    """Like `load_labels`, but one class is enough."""
    rows = read_label_rows(read_table(path, columns), holes_of(layout), hole)
    return rows, match_labels(rows, layout, path, least_classes=1)


@contextlib.contextmanager
def serving(
    folder: PathLike,
    labels: PathLike | None = None,
    port: int = 0,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> Iterator[str]:
    """Serve the labelling page on loopback, and yield its address. Other commands may use the run meanwhile."""
    if not 0 <= port <= 65535:
        raise CorejaxError(f"--port is {port}: give one from 1 to 65535")
    run, store, evidence = _opened(folder)
    if not isinstance(layout := store.layout, CoreLayout):
        raise CorejaxError(f"{folder} holds located images, and the page shows core; use `corejax suggest` instead")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(run.path / ".label.lock", timeout=0))
        except filelock.Timeout:
            raise CorejaxError(
                f"{folder} is being labelled already; use the address that the other command printed"
            ) from None
        book = LabelBook(run.path, layout)
        carried_over = None if labels or book.path.exists() else saved_labels(run)
        if labels := labels or carried_over:
            book.load(_labels_so_far(labels, layout, hole, columns)[0])
        if carried_over:  # nothing new has been said yet
            with writing(folder) as run:
                mark_seen(run, page_labels(run))
        secret, session = (
            secrets.token_urlsafe(16),
            Session(book, Learner(evidence, Blocks.cut(layout)), CoreViews(layout, store.patches)),
        )
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        server = make_server("127.0.0.1", port, create_app(session, secret), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/"


def label(
    folder: PathLike,
    labels: PathLike | None = None,
    *,
    port: int = 0,
    browser: bool = True,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> None:
    """Label patches in the browser until interrupted. Labels are saved to `labels.csv` in the run as they are made.

    Args:
        folder: a run that has been through `pretrain`.
        labels: a LABELS table to add first. The first time, the labels that `classify` last had are added.
        port: on 127.0.0.1; 0 takes a free one.
        browser: open the page.
        hole: the hole that `labels` is about, if it has no such column.
        columns: which heading of `labels` is meant.
    """
    with serving(folder, labels, port, hole, columns) as address, contextlib.suppress(KeyboardInterrupt):
        print(address, flush=True)
        say(f"label: open that address. Stop with Ctrl-C, and then run `corejax classify {folder}`")
        if browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        while not threading.Event().wait(1):  # a wait without end would not see Ctrl-C on Windows
            pass


def suggest(
    folder: PathLike,
    labels: PathLike | None = None,
    out: PathLike | None = None,
    *,
    count: int = 30,
    like: int | None = None,
    seed: int = 0,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> pd.DataFrame:
    """The patches to label next, as a LABELS table whose `label` is still to be filled in.

    Args:
        folder: a run that has been through `pretrain`.
        labels: the labels so far. By default, the run's own.
        out: a CSV file to write the table to.
        count: how many.
        like: the number in the `patch` column of a patch to find more of, in place of the usual suggestions.
        seed: another seed gives other suggestions.
        hole: the hole that `labels` is about, if it has no such column.
        columns: which heading of `labels` is meant.
    """
    run, store, evidence = _opened(folder)
    if not 1 <= count <= 1000 or seed < 0 or not 0 <= (like or 0) < len(store):
        raise CorejaxError(
            f"give a --count from 1 to 1,000, a --seed from 0 up, and a --like from 0 to {len(store) - 1}"
        )
    known, model = None, None
    if labels := labels or saved_labels(run):
        known = _labels_so_far(labels, store.layout, hole, columns)[1]
        model = quick_model(evidence, known, Blocks.cut(store.layout))
    labelled = known.patch_ids if known else np.empty(0, int)
    ids = (
        suggest_patches(evidence, labelled, model, count, seed)
        if like is None
        else similar_patches(evidence, like, labelled, count)
    )
    predicted = np.array(known.classes)[model.predict(evidence, ids)[0]] if known and model and len(ids) else ""
    table = store.layout.table.iloc[ids].assign(label="", predicted=predicted, patch=ids).reset_index(drop=True)
    if out:
        if Path(out).exists():
            raise CorejaxError(f"{out} exists, and may hold your labels; give --out another name")
        write_table(Path(out), table)
        say(f"suggest: wrote {len(table)} patches to {out}")
    return table
