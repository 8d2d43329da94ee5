"""`corejax label`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock
from flask import request

from corejax.app.folder import writing
from corejax.app.label_record import LabelRecord
from corejax.app.label_tables import follow_main_table, load_table
from corejax.app.labelling.live_model import LiveModel
from corejax.app.labelling.session import Session
from corejax.app.labelling.views import CoreViews
from corejax.app.local_server import Routes, check_port, jpeg_response, serving_page
from corejax.app.stages.embed import embed, read_embeddings
from corejax.classifier.features import PatchFeatures
from corejax.data.layout import CoreLayout
from corejax.data.splits import Blocks
from corejax.errors import CorejaxError
from corejax.io.files import PathLike
from corejax.io.headers import ColumnChoices
from corejax.io.tables import read_table


def _routes(session: Session) -> Routes:
    tile = f"<int(max={len(session.layout.sections) - 1}):section>/<int(max=1000000):tile>"
    patch, views = f"<int(max={len(session.layout.cells) - 1}):patch>", session.views
    return {
        "GET core": session.core,
        "GET state": session.state,
        f"GET cells/{tile}": session.cells,
        f"GET tile/{tile}/<int(min=1):px>": lambda **where: jpeg_response(views.tile(**where)),
        f"GET patch/{patch}": lambda patch: jpeg_response(views.surroundings(patch)),
        "GET cards": lambda: session.cards(request.args.get("like", type=int), request.args.get("page", 0, int)),
        "POST label": lambda: session.label(request.get_json()),
        "POST undo": lambda: session.undo(request.get_json()),
        "POST class": lambda: session.name_class(request.get_json()),
    }


@contextlib.contextmanager
def serving(
    folder: PathLike,
    labels: PathLike | None = None,
    port: int = 0,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> Iterator[str]:
    """Serve the labelling page on loopback, and yield its address. Other commands may use the run meanwhile."""
    check_port(port)
    with writing(folder) as run:
        embed(run)
    store = run.store
    features = PatchFeatures.of_embeddings(read_embeddings(run), store.layout)
    if not isinstance(layout := store.layout, CoreLayout):
        raise CorejaxError(f"{folder} holds located images, and the page shows core; use `corejax suggest` instead")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(run.path / ".label.lock", timeout=0))
        except filelock.Timeout:
            raise CorejaxError(
                f"{folder} is being labelled already; use the address that the other command printed"
            ) from None
        with (record := LabelRecord(run)).editing(create_file=True):
            follow_main_table(record, lambda path, choices: read_table(path, optional_columns=choices))
            if labels and Path(labels).resolve() != record.file.path.resolve():
                load_table(record, read_table(labels, columns), hole, is_main=False)
        live_model = stack.enter_context(contextlib.closing(LiveModel(features, Blocks.cut(layout))))
        session = Session(record, live_model, CoreViews(layout, store.patches))
        yield stack.enter_context(serving_page("label", _routes(session), port))
