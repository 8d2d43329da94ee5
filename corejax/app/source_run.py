"""What a folder of predictions keeps of the run that it was predicted from: some labels, and the classes' colours."""

from corejax.app.folder import Run
from corejax.classifier.source_labels import SourceLabels
from corejax.io.files import checksum

_FILE = "classifier/source.npz"
_CLASSES = "source classes"


def keep_source(run: Run, labels: SourceLabels, colour_ids: dict[str, int]) -> None:
    """They outlive the stages' results."""
    labels.save(run.path / _FILE)
    run.manifest["checksums"][_FILE] = checksum(run.path / _FILE)
    run.manifest["remembered"][_CLASSES] = colour_ids
    run.save()


def source_classes(run: Run) -> dict[str, int]:
    """The source's classes, each with the number of its colour. A run with its own training has none."""
    return (run.recall("predicts") and run.recall(_CLASSES)) or {}


def source_key(run: Run) -> str:
    """Changes whenever the source's labels do."""
    return run.manifest["checksums"][_FILE]


def read_source(run: Run, present_names: dict[str, str]) -> SourceLabels | None:
    """The source's labels, under the names that their classes now have."""
    if not source_classes(run):
        return None
    return SourceLabels.load(run.intact(_FILE, "run `corejax predict` again")).renamed(present_names)


def has_source(run: Run) -> bool:
    """Whether the source's labels are as they were written."""
    return bool(source_classes(run)) and run.is_intact(_FILE)
