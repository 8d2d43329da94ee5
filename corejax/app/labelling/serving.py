"""`corejax label`."""

import contextlib
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import filelock
from werkzeug.serving import make_server

from corejax.app.folder import writing
from corejax.app.label_record import LabelRecord
from corejax.app.label_tables import follow_main_table, load_table
from corejax.app.labelling.live_model import LiveModel
from corejax.app.labelling.server import create_app
from corejax.app.labelling.session import Session
from corejax.app.labelling.views import CoreViews
from corejax.app.stages.embed import embed, read_embeddings
from corejax.classifier.features import PatchFeatures
from corejax.data.layout import CoreLayout
from corejax.data.splits import Blocks
from corejax.errors import CorejaxError
from corejax.io.files import PathLike
from corejax.io.headers import ColumnChoices
from corejax.io.tables import read_table
from corejax.progress import say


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
        raise CorejaxError(f"`port` is {port}: give one from 1 to 65535")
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
        secret = secrets.token_urlsafe(16)
        live_model = stack.enter_context(contextlib.closing(LiveModel(features, Blocks.cut(layout))))
        session = Session(record, live_model, CoreViews(layout, store.patches))
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        server = make_server("127.0.0.1", port, create_app(session, secret), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/"


def serve_until_interrupted(address: str, folder: PathLike, browser: bool) -> None:
    """Announce the page, and wait for Ctrl-C."""
    with contextlib.suppress(KeyboardInterrupt):
        print(address, flush=True)
        say(f"label: open that address. Stop with Ctrl-C, and then run `corejax classify {folder}`")
        if browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        while not threading.Event().wait(1):  # a wait without end would not see Ctrl-C on Windows
            pass
