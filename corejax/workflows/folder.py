"""The run folder: whose it is, who is writing to it, and which stages are current."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from corejax.data.files import PathLike, read_json, write_json
from corejax.data.store import Store
from corejax.errors import CorejaxError

FORMAT = 1
STAGES = ("pretrain", "classify", "finetune", "log", "report", "petro train")  # a stage depends on those before it
_MANIFEST, _LOCK = "run.json", ".lock"
_LITTER = {_LOCK, f".{_MANIFEST}.partial", ".DS_Store", "Thumbs.db", "desktop.ini"}


class Run:
    """An open run folder. `run.json` records each finished stage: the key of its inputs, and its outputs."""

    def __init__(self, path: PathLike, kind: str | None = "core") -> None:
        self.path = Path(path)
        try:
            self.manifest: dict[str, Any] = read_json(self.path / _MANIFEST)
            version = self.manifest["corejax_format"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise CorejaxError(f"{path} is not a corejax run folder; give the folder that --out named") from None
        if version > FORMAT:
            raise CorejaxError(f"{path} has format {version} and this corejax reads up to {FORMAT}; upgrade corejax")
        if kind and self.manifest["kind"] != kind:
            raise CorejaxError(f"{path} holds a {self.manifest['kind']} run, not a {kind} run; give another folder")

    def inside(self, name: str) -> Path:
        """A path that the manifest names. It may come from someone else, so it must stay within the folder."""
        if self.path.resolve() not in (self.path / name).resolve().parents:
            raise CorejaxError(f"{self.path / _MANIFEST} names {name!r}, outside the run; copy the run again")
        return self.path / name

    def store(self) -> Store:
        """The patches."""
        if (store := Store.open(self.path / "store")) is None:
            raise CorejaxError(f"{self.path} has no patches yet; run `corejax ingest` first")
        return store

    def stage(self, name: str) -> dict[str, Any] | None:
        """A stage's record, if it is finished."""
        return self.manifest["stages"].get(name)

    def require(self, name: str) -> dict[str, Any]:
        """The record of a stage that must have run."""
        if (record := self.stage(name)) is None:
            raise CorejaxError(f"{self.path} has no current result of {name}; run `corejax {name}` on it first")
        return record

    def is_current(self, name: str, key: str) -> bool:
        """Whether the stage has run on these very inputs, and its outputs are still there."""
        record = self.stage(name)
        return bool(record and record["key"] == key and all(self.inside(file).exists() for file in record["outputs"]))

    def was_interrupted(self, name: str) -> bool:
        """Whether a stage began to write its outputs and did not finish."""
        return name in self.manifest["outputs"] and not self.stage(name)

    def remember(self, name: str, value: Any) -> None:
        """Keep something, such as a stage's last settings, that outlives the stage's result."""
        if self.recall(name) != value:
            self.manifest.setdefault("remembered", {})[name] = value
            self._save()

    def recall(self, name: str) -> Any:
        """What `remember` kept, or None."""
        return self.manifest.get("remembered", {}).get(name)

    def invalidate(self, first: str) -> None:
        """Forget a stage and those after it, and delete their outputs, so that nothing stale passes as current."""
        for name in STAGES[STAGES.index(first) :]:
            self.manifest["stages"].pop(name, None)
        self._save()
        for name in STAGES[STAGES.index(first) :]:
            for file in self.manifest["outputs"].get(name, []):
                self.inside(file).unlink(missing_ok=True)
            self.manifest["outputs"].pop(name, None)
        self._save()

    @contextlib.contextmanager
    def redoing(self, name: str, key: str, outputs: list[str], **record: Any) -> Iterator[None]:
        """Around the writing of a stage's outputs. The stage counts as finished only if the block ends well."""
        self.invalidate(name)
        self.manifest["outputs"][name] = outputs  # first, so that they are cleared even after a kill
        self._save()
        yield
        self.manifest["stages"][name] = {"key": key, "outputs": outputs, **record}
        self._save()

    def _save(self) -> None:
        write_json(self.path / _MANIFEST, self.manifest)


def check_free(path: PathLike, kind: str = "core") -> None:
    """Refuse a folder that is neither new, nor empty, nor a run of this kind."""
    path = Path(path)
    if (path / _MANIFEST).exists():
        Run(path, kind)
    elif path.exists() and (not path.is_dir() or {child.name for child in path.iterdir()} - _LITTER):
        raise CorejaxError(f"{path} exists and is not a corejax run; give --out a new or empty folder")


@contextlib.contextmanager
def writing(path: PathLike, kind: str = "core", create: bool = False) -> Iterator[Run]:
    """A run that no other command may write to meanwhile. A failed command leaves no empty new folder behind."""
    path = Path(path)
    is_new = create and not path.exists()
    if create:
        check_free(path, kind)
        path.mkdir(parents=True, exist_ok=True)
    else:
        Run(path, kind)
    lock = filelock.FileLock(path.resolve() / _LOCK, timeout=0, is_singleton=True)  # one thread may take it twice
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CorejaxError(f"{path} is in use by another corejax command; wait for it to end") from None
    try:
        if not (path / _MANIFEST).exists():
            write_json(path / _MANIFEST, {"corejax_format": FORMAT, "kind": kind, "stages": {}, "outputs": {}})
        yield Run(path, kind)
    except CorejaxError:
        if is_new and {child.name for child in path.iterdir()} <= {_MANIFEST, *_LITTER}:
            shutil.rmtree(path, ignore_errors=True)
        raise
    finally:
        lock.release()
