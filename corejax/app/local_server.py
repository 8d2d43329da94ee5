"""Serving a page to this user alone.

It listens on loopback, and every address starts with a secret, so neither another site nor another user of the
machine can call it.
"""

import contextlib
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import flask
from werkzeug.serving import make_server

from corejax.errors import CorejaxError
from corejax.progress import say

Routes = Mapping[str, Callable[..., Any]]  # from a method and a rule of Flask's, as in "GET patch/<int:patch>"

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def check_port(port: int) -> None:
    """Refuse a number that is no port."""
    if not 0 <= port <= 65535:
        raise CorejaxError(f"`port` is {port}: give one from 1 to 65535")


def jpeg_response(content: bytes) -> flask.Response:
    """A picture that the browser may keep."""
    return flask.Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})


def _application(page: str, routes: Routes, secret: str) -> flask.Flask:
    app = flask.Flask(__name__, f"/{secret}/static", Path(__file__).with_name("static"))
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]  # on any port: tunnels change it
    app.config["MAX_CONTENT_LENGTH"] = 50_000_000
    for route, view in {"GET ": lambda: app.send_static_file(f"{page}/index.html"), **routes}.items():
        method, path = route.split(" ")
        app.add_url_rule(f"/{secret}/{path}", route, view, methods=[method])

    @app.before_request
    def refuse_other_sites() -> None:
        request = flask.request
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


@contextlib.contextmanager
def serving_page(page: str, routes: Routes, port: int) -> Iterator[str]:
    """Serve `static/<page>/index.html` and what it calls, and yield its address."""
    secret = secrets.token_urlsafe(16)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = make_server("127.0.0.1", port, _application(page, routes, secret), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/"
        finally:
            server.shutdown()


def serve_until_interrupted(address: str, browser: bool, message: str) -> None:
    """Announce the page, and wait for Ctrl-C."""
    with contextlib.suppress(KeyboardInterrupt):
        print(address, flush=True)
        say(message)
        if browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        while not threading.Event().wait(1):  # a wait without end would not see Ctrl-C on Windows
            pass
