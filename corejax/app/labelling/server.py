"""The labelling page's web application.

Every address starts with a secret, so neither another site nor another user of the machine can call it.
"""

from typing import Any

import flask

from corejax.app.labelling.session import Session
from corejax.errors import CorejaxError

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(session: Session, secret: str) -> flask.Flask:
    """The page at `/<secret>/`, and what it calls."""
    app, request = flask.Flask(__name__, static_url_path=f"/{secret}/static"), flask.request
    app.config |= {
        "TRUSTED_HOSTS": ["127.0.0.1", "localhost"],
        "MAX_CONTENT_LENGTH": 50_000_000,
    }  # on any port: tunnels change it
    sections = f"<int(max={len(session.layout.sections) - 1}):section>"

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
        f"GET patch/<int(max={len(session.layout.cells) - 1}):patch>": lambda patch: jpeg(
            session.views.surroundings(patch)
        ),
        "GET cards": lambda: session.cards(request.args.get("like", type=int), request.args.get("page", 0, int)),
        "POST label": lambda: session.label(request.get_json()),
        "POST undo": lambda: session.undo(request.get_json()),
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
