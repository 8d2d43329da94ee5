"""The labelling page's web application.

Every address starts with a secret, so neither another site nor another user of the machine can call it.
"""

import threading
from typing import Any

import flask
import numpy as np

from corejax.app.labelling.live_model import LiveModel
from corejax.app.labelling.page_labels import PageLabels
from corejax.app.labelling.views import TILE_ROWS, CoreViews
from corejax.classifier.suggestions import similar_patches, suggest_patches
from corejax.errors import CorejaxError
from corejax.plots.colours import class_colours

_CARDS = 12
_SIMILAR = 24
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Session:
    """What the page can ask of a run. Changes are made one at a time, so several tabs may be open."""

    def __init__(self, labels_file: PageLabels, live_model: LiveModel, views: CoreViews) -> None:
        self.labels_file, self.live_model, self.views = labels_file, live_model, views
        self.version, self._lock = 0, threading.Lock()
        live_model.update(0, labels_file.labels())

    def _changed(self) -> None:
        self.version += 1
        self.live_model.update(self.version, self.labels_file.labels())

    def _refresh(self) -> None:
        if self.labels_file.refresh():
            self._changed()

    def _checked(self, patches: Any) -> np.ndarray:
        if not (
            isinstance(patches, list)
            and all(type(i) is int and 0 <= i < len(self.labels_file.class_ids) for i in patches)
        ):
            raise CorejaxError("no such patch; reload the page")
        return np.array(patches, int)

    def core(self) -> dict[str, Any]:
        """The sections, which never change."""
        layout = self.labels_file.layout
        sections = layout.sections[["hole", "section", "top_m", "bottom_m", "rows", "columns"]].to_dict("records")
        return {"sections": sections, "patch_m": layout.spacing_m, "tile_rows": TILE_ROWS}

    def state(self) -> dict[str, Any]:
        """The classes and the score, with versions that tell the page when to look again."""
        with self._lock:
            self._refresh()
            classes, counts = (
                self.labels_file.classes,
                np.bincount(self.labels_file.class_ids + 1, minlength=len(self.labels_file.classes) + 1)[1:],
            )
        scored, metrics = self.live_model.scored
        f1 = {name: scores["f1"] for name, scores in metrics["per_class"].items()} if metrics else {}
        listed = zip(classes, class_colours(len(classes)), counts.tolist(), strict=True)
        return {
            "version": self.version,
            "fitted": self.live_model.fitted[0],
            "scored": scored,
            "macro_f1": metrics and metrics["macro_f1"],
            "classes": [
                {"name": name, "colour": colour, "count": count, "f1": f1.get(name)} for name, colour, count in listed
            ],
        }

    def cells(self, section: int, tile: int) -> dict[str, Any]:
        """A tile's patches, with their labels and predicted classes."""
        ids = self.views.tile_patches(section, tile)
        columns = (
            ids,
            *self.labels_file.layout.cells[ids].T,
            self.labels_file.class_ids[ids],
            self.live_model.predict(ids),
        )
        return {"cells": np.column_stack(columns).tolist()}

    def cards(self, like: int | None, page: int) -> dict[str, Any]:
        """Patches to label next, or those most like one."""
        labelled, model = self.labels_file.labels().patch_ids, self.live_model.wait(self.version)
        if like is None:
            ids = suggest_patches(self.live_model.features, labelled, model, _CARDS, abs(page))
        else:
            ids = similar_patches(self.live_model.features, self._checked([like])[0], labelled, _SIMILAR)
        cards = self.labels_file.layout.table.iloc[ids][["hole", "depth_m"]].assign(
            patch=ids, predicted=self.live_model.predict(ids)
        )
        return {"cards": cards.to_dict("records")}

    def label(self, change: dict[str, Any]) -> dict[str, Any]:
        """Give `patches` or an `interval` one `label`, or a list of them. Returns the change that undoes it."""
        if interval := change.get("interval"):
            table = self.labels_file.layout.table
            ids = np.flatnonzero(
                (table.hole == interval["hole"])
                & table.depth_m.between(interval["top_m"], interval["bottom_m"], "left")
            )
        else:
            ids = self._checked(change["patches"])
        names = change["label"] if isinstance(change["label"], list) else [change["label"]] * len(ids)
        if len(names) != len(ids):
            raise CorejaxError("give one label, or one for each patch")
        with self._lock:
            self._refresh()
            before = self.labels_file.assign(ids, names)
            self._changed()
        return {"patches": ids.tolist(), "label": before}

    def name_class(self, change: dict[str, Any]) -> dict[str, Any]:
        """Create the class `name`, or rename `old` to it."""
        with self._lock:
            self._refresh()
            self.labels_file.name_class(str(change["name"]), change.get("old"))
            self._changed()
        return {}


def create_app(session: Session, secret: str) -> flask.Flask:
    """The page at `/<secret>/`, and what it calls."""
    app, request = flask.Flask(__name__, static_url_path=f"/{secret}/static"), flask.request
    app.config |= {
        "TRUSTED_HOSTS": ["127.0.0.1", "localhost"],
        "MAX_CONTENT_LENGTH": 50_000_000,
    }  # on any port: tunnels change it
    sections = f"<int(max={len(session.labels_file.layout.sections) - 1}):section>"

    def jpeg(content: bytes) -> flask.Response:
        return flask.Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})

    routes: dict[str, Any] = {
        "GET ": lambda: app.send_static_file("index.html"),
        "GET core": session.core,
        "GET state": session.state,
        f"GET cells/{sections}/<int(max=1000000):tile>": session.cells,
        f"GET tile/{sections}/<int(max=1000000):tile>/<int(min=1):px>": lambda **where: jpeg(
            session.views.tile(**where)
        ),
        f"GET patch/<int(max={len(session.labels_file.class_ids) - 1}):patch>": lambda patch: jpeg(
            session.views.surroundings(patch)
        ),
        "GET cards": lambda: session.cards(request.args.get("like", type=int), request.args.get("page", 0, int)),
        "POST label": lambda: session.label(request.get_json()),
        "POST class": lambda: session.name_class(request.get_json()),
    }
    for route, view in routes.items():
        method, path = route.split(" ")
        app.add_url_rule(f"/{secret}/{path}", route, view, methods=[method])

    @app.before_request
    def refuse_other_sites() -> None:
        own = request.host_url.rstrip("/")
        opens_page = request.endpoint == "GET " and request.headers.get("Sec-Fetch-Dest") == "document"
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not opens_page
        if foreign or request.headers.get("Origin", own) != own:
            flask.abort(403)

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    for error in (CorejaxError, OSError):
        app.register_error_handler(error, lambda error: ({"error": str(error)}, 400))
    return app
