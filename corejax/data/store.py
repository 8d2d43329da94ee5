"""The patch store: decoded patches in one memory-mapped file that only ever grows.

`store.json` says how much of the data files counts. It is replaced last, so an interrupted ingest changes nothing.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corejax.data.cutting import Cut
from corejax.data.files import appending, fingerprint, read_json, write_json
from corejax.data.layout import CoreLayout, Layout, SurveyLayout
from corejax.errors import CorejaxError
from corejax.settings import IngestSettings


@dataclass(frozen=True)
class Store:
    """Patches in the order they were added. A patch's id is its place."""

    folder: Path
    settings: IngestSettings
    sources: list[dict[str, Any]]  # a record of each section or located image
    generation: int  # names the data files, so that a rebuild never touches those in use

    @classmethod
    def open(cls, folder: Path) -> "Store | None":
        """The store in a folder, if there is one."""
        if not (folder / "store.json").exists():
            return None
        saved = read_json(folder / "store.json")
        return cls(folder, IngestSettings(**saved["settings"]), saved["sources"], int(saved["generation"]))

    def __len__(self) -> int:
        return sum(source["patches"] for source in self.sources)

    @property
    def patch_px(self) -> int:
        assert self.settings.patch_px
        return self.settings.patch_px

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}-{self.generation}.bin"

    def _mapped(self, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        try:
            return np.asarray(np.memmap(self._file(name), dtype, "r", shape=(len(self), *shape)))
        except (FileNotFoundError, ValueError):
            raise CorejaxError(
                f"{self._file(name)} is missing or cut short; copy it again, or delete {self.folder} and ingest"
            ) from None

    @cached_property
    def patches(self) -> np.ndarray:
        """uint8 [N, px, px, 3], read from disk on demand."""
        return self._mapped("patches", "u1", (self.patch_px, self.patch_px, 3))

    @cached_property
    def layout(self) -> Layout:
        """Where each patch lies."""
        sources = pd.DataFrame(self.sources)
        if "hole" not in sources:
            return SurveyLayout(sources)
        return CoreLayout(sources, np.array(self._mapped("cells", "<i4", (2,))), self.settings.patch_mm)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the patches do."""
        return fingerprint(dataclasses.asdict(self.settings), [source["fingerprint"] for source in self.sources])

    def head(self, sources: int) -> "Store":
        """The store as it was when it held only its first few sources."""
        return dataclasses.replace(self, sources=self.sources[:sources])

    def extended(self, cuts: Iterable[Cut]) -> "Store":
        """Write more patches after the present ones. They count once the result is committed."""
        sources, count = list(self.sources), len(self)
        with (
            appending(self._file("patches"), count * self.patch_px**2 * 3) as patches,
            appending(self._file("cells"), count * 8) as cells,
        ):
            for cut in cuts:
                patches.write(cut.patches.data)
                cells.write(cut.cells.astype("<i4").tobytes())
                sources.append(cut.source | {"patches": len(cut.cells)})
        return dataclasses.replace(self, sources=sources)

    def drop_uncommitted(self) -> None:
        """Give back the space that `extended` took."""
        if self.sources:
            self.extended([])
            return
        for name in ("patches", "cells"):
            self._file(name).unlink()
        if not any(self.folder.iterdir()):
            self.folder.rmdir()

    def commit(self) -> None:
        """Make this the folder's store, and delete the data of any other."""
        saved = {"settings": dataclasses.asdict(self.settings), "generation": self.generation, "sources": self.sources}
        write_json(self.folder / "store.json", saved)
        for path in set(self.folder.glob("*.bin")) - {self._file("patches"), self._file("cells")}:
            path.unlink()
