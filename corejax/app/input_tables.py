"""The tables that a command was given. Each is read once, when it is first needed."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from corejax.app.runner import Stage
from corejax.io.files import PathLike
from corejax.io.headers import ColumnChoices
from corejax.io.tables import Table, read_table


class InputTables:
    """A table for each stage that takes one. They share the command's choices of columns."""

    def __init__(self, paths: Mapping[str, PathLike | None], columns: ColumnChoices, hole: str | None = None) -> None:
        self.paths = {stage: Path(path) for stage, path in paths.items() if path}
        self.hole = hole  # of a table that has no hole column
        self._columns = dict(columns or {})
        self._tables: dict[str, Table] = {}
        self._followed: dict[Path, Table] = {}

    def read(self, stages: Sequence[Stage]) -> None:
        """Read these stages' tables. Each stage then remembers the choices that its table used.

        A choice must fit at least one of the tables. One that is only remembered need not.
        """
        for stage in stages:
            if stage.name in self.paths and stage.name not in self._tables:
                choices = stage.options.get("columns", {}) | self._columns
                self._tables[stage.name] = read_table(self.paths[stage.name], optional_columns=choices)
            if stage.name in self._tables and (chosen := dict(self._tables[stage.name].chosen)):
                stage.options["columns"] = chosen
        for name in self._columns:
            if self._tables and not any(name in table.chosen for table in self._tables.values()):
                dataclasses.replace(next(iter(self._tables.values())), chosen=self._columns).place(name)

    def followed(self, path: Path, columns: ColumnChoices) -> Table:
        """A table that the run was given earlier."""
        if path not in self._followed:
            self._followed[path] = read_table(path, optional_columns=columns)
        return self._followed[path]

    def table(self, stage: Stage) -> Table | None:
        """A stage's table, if one was given."""
        self.read([stage])
        return self._tables.get(stage.name)
