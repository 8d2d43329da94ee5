"""A run has up to two tables of labels: the one that the labelling page writes, and a copy of the last one used."""

from pathlib import Path

from corejax.app.folder import Run
from corejax.app.labelling.page_labels import PAGE_LABELS, is_empty
from corejax.errors import CorejaxError
from corejax.io.files import file_fingerprint

KEPT_LABELS = "classifier/labels.csv"
_SEEN = "page labels"


def page_fingerprint(run: Run) -> str | None:
    """A fingerprint of the labels made on the page, if there are any."""
    path = run.path / PAGE_LABELS
    return file_fingerprint(path) if path.exists() and not is_empty(path) else None


def mark_seen(run: Run, fingerprint: str | None) -> None:
    """Note which state of the page's labels `classify` has taken in, or has been told to pass over."""
    run.remember(_SEEN, fingerprint)


def _are_new(run: Run) -> bool:
    return page_fingerprint(run) not in (None, run.recall(_SEEN))


def saved_labels(run: Run) -> Path | None:
    """The newer of the two tables."""
    kept = run.path / KEPT_LABELS
    if _are_new(run) or not kept.exists():
        return run.path / PAGE_LABELS if page_fingerprint(run) else None
    return run.intact(KEPT_LABELS, "copy it again, or give your table with `labels`")


def default_labels(run: Run) -> Path:
    """`saved_labels`, which must exist."""
    if (path := saved_labels(run)) is None:
        raise CorejaxError(f"{run.path} has no labels yet; give a table with `labels`, or use `corejax label`")
    return path


def check_labels_seen(run: Run) -> None:
    """Refuse to build on predictions that are older than the page's labels."""
    run.require("classify")
    if _are_new(run):
        raise CorejaxError(
            f"{run.path / PAGE_LABELS} has changed since the last classify; run `corejax classify` first"
        )
