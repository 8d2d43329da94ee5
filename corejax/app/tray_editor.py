"""`corejax trays`: a page for correcting the rows of core in a SECTIONS table."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flask import request

from corejax.app.local_server import Routes, check_port, jpeg_response, serving_page
from corejax.core.crops import QUARTER_TURNS, CropBox, PixelBox
from corejax.core.row_marks import Marker
from corejax.core.sections import MOST_TILT_DEG, depth_unit_of, interval_faults
from corejax.core.trays.carrying import Carrier, check_is_full
from corejax.core.trays.table import checksum, image_sizes, read_trays, tray_table
from corejax.core.trays.tray import (
    Row,
    Tray,
    doubts_of,
    not_rock_of,
    with_depths,
    with_depths_pinned,
    with_lengths,
    with_not_rock,
)
from corejax.core.trays.views import View
from corejax.errors import CorejaxError, refuse
from corejax.io.files import PathLike, fingerprint, replacing
from corejax.io.headers import METRES_PER, ColumnChoices
from corejax.io.images import load_image, map_images, resample
from corejax.io.sheets import WORKBOOKS
from corejax.io.tables import read_table, table_text
from corejax.plots.pictures import jpeg

_SHOWN_PX = 2400
_LEAST_PX = 4  # across a row
_SAME_LENGTH = 0.02  # a row that is resized by less keeps its length in metres


class TrayEditor:
    """The table on disk is the only state, so edits made to it elsewhere meanwhile are kept."""

    def __init__(self, path: Path, columns: ColumnChoices = None) -> None:
        if path.suffix.lower() in WORKBOOKS:
            raise CorejaxError(f"{path} is a workbook, and the page saves CSV; save it as CSV first")
        self.path, self._columns, self._lock = path, columns, threading.Lock()
        self._sizes: dict[str, tuple[int, int]] = {}
        self._paths: dict[str, Path] = {}
        self._history: list[tuple[bytes, bytes]] = []  # the file before and after each change
        self._trays()

    def _trays(self) -> list[Tray]:
        table = read_table(self.path, optional_columns=self._columns)
        self._sizes |= image_sizes(table, self._sizes)
        self._paths, self.unit = {cell: table.image_path(cell) for cell in self._sizes}, depth_unit_of(table)
        return read_trays(table, self._sizes)

    def _described(self, tray: Tray) -> dict[str, Any]:
        rows = [
            row.crop._asdict() | {"id": i, "top_m": row.top_m, "bottom_m": row.bottom_m, "markers": row.markers}
            for i, row in enumerate(with_depths_pinned(tray.rows))
        ]
        longest = max(tray.rows, key=lambda row: row.length_m)
        return {
            "key": [tray.hole, tray.image], "version": _version(tray), "picture": list(self._paths).index(tray.image),
            "size": self._sizes[tray.image], "doubt": tray.doubt, "is_draft": tray.is_draft, "rows": rows,
            "not_rock": not_rock_of(tray.rows), "top_m": tray.span_m[0], "bottom_m": tray.span_m[1],
            "full_m": longest.length_m, "recovery": tray.recovery,
            "width_mm": 1000 * longest.length_m * longest.crop.size_px[0] / longest.crop.size_px[1],
        }  # fmt: skip

    def state(self) -> dict[str, Any]:
        """Every photograph, as the page shows it."""
        with self._lock:
            trays = [self._described(tray) for tray in self._trays()]
        return {"trays": trays, "unit": self.unit, "unit_m": METRES_PER[self.unit], "can_undo": bool(self._history)}

    def picture(self, number: int) -> bytes:
        """A photograph, as JPEG."""
        if number >= len(self._paths):
            raise CorejaxError("no such photograph; reload the page")
        image = load_image(list(self._paths.values())[number])
        width, height = (max(round(side * min(_SHOWN_PX / max(image.size), 1)), 1) for side in image.size)
        return jpeg(resample(image, (0, 0, *image.size), (width, height))[..., :3])

    @contextlib.contextmanager
    def _changing(self, sent: dict[str, Any]) -> Iterator[tuple[list[Tray], int]]:
        """The trays, to change in place, and which of them the page means."""
        with self._lock:
            before, trays = self.path.read_bytes(), self._trays()
            known = [([tray.hole, tray.image], _version(tray)) for tray in trays]
            if (meant := (sent.get("key"), sent.get("version"))) not in known:
                raise CorejaxError(
                    "this photograph's rows were changed elsewhere meanwhile; they are shown as they now stand"
                )
            yield trays, known.index(meant)
            self._replace(before, after := table_text(tray_table(trays, self.unit)).encode())
            self._history.append((before, after))

    def _replace(self, expected: bytes, content: bytes) -> None:
        if self.path.read_bytes() != expected:
            raise CorejaxError(f"{self.path.name} was changed elsewhere meanwhile, and is left as it is")
        with replacing(self.path) as file:
            file.write(content)

    def save(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Take a photograph as the page has it."""
        with self._changing(sent) as (trays, i):
            try:
                trays[i] = _edited(trays[i], sent, self._sizes[trays[i].image])
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise CorejaxError("that is no row, box or depth; reload the page") from error
        return self.state()

    def accept(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Note that a photograph is right as it is."""
        with self._changing(sent) as (trays, i):
            trays[i] = replace(trays[i], doubt="", is_draft=False)
        return self.state()

    def carry(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Give a photograph's rows to the others of its hole and folder that nobody has changed or accepted."""
        with self._changing(sent) as (trays, i):
            source = trays[i] = replace(trays[i], doubt="", is_draft=False)
            others = [j for j, tray in enumerate(trays) if tray.is_draft and self._rig(tray) == self._rig(source)]
            check_is_full(source, [trays[j] for j in others])
            carrier = Carrier(source, View.of_file(self._paths[source.image]))

            def carried(j: int) -> Tray:
                return carrier.carried_to(trays[j], View.of_file(self._paths[trays[j].image]))

            largest = max(width * height for width, height in self._sizes.values())
            for j, tray in zip(others, list(map_images(carried, others, largest)), strict=True):
                doubts = doubts_of(tray, len(source.rows), trays[j - 1] if j else None)
                trays[j] = replace(tray, doubt="; ".join(doubts))
        return self.state() | {"carried": len(others)}

    def _rig(self, tray: Tray) -> tuple[str, Path, bool]:
        width, height = self._sizes[tray.image]
        return tray.hole, self._paths[tray.image].parent, width > height

    def undo(self) -> dict[str, Any]:
        """Take back the last change."""
        with self._lock:
            if self._history:
                self._replace(*self._history[-1][::-1])
                self._history.pop()
        return self.state()


def _version(tray: Tray) -> str:
    return fingerprint(checksum(tray), [row.markers for row in tray.rows])


def _whole_px(box: list[float]) -> PixelBox:
    left, top, right, bottom = (round(edge) for edge in box)
    return left, top, right, bottom


def _checked_crop(sent: dict[str, Any], size: tuple[int, int]) -> CropBox:
    crop = CropBox(_whole_px(sent["box"]), sent["up"], round(float(sent["tilt_deg"]), 2)).within(size)
    if crop.up not in QUARTER_TURNS or min(crop.size_px) < _LEAST_PX or not abs(crop.tilt_deg) <= MOST_TILT_DEG:
        raise CorejaxError(
            f"a row must lie in the photograph, at least {_LEAST_PX} px wide and tilted {MOST_TILT_DEG}° at most"
        )
    return crop


def _edited(tray: Tray, sent: dict[str, Any], size: tuple[int, int]) -> Tray:
    top_m, bottom_m, full_m = (float(sent[name]) for name in ("top_m", "bottom_m", "full_m"))
    refuse(list(interval_faults(top_m, bottom_m)))
    if not sent["rows"]:
        raise CorejaxError("a photograph needs a row; add the right one first, or delete its lines from the table")
    if not (np.isfinite([top_m, bottom_m, full_m]).all() and full_m > 0):
        raise CorejaxError("give the depths and the row's length as numbers, the length above zero")
    was = [tray.rows[row["id"]] if row.get("id") is not None else None for row in sent["rows"]]
    rows = [_edited_row(tray, old, row, size) for old, row in zip(was, sent["rows"], strict=True)]
    is_as_laid = was == list(tray.rows) and [row.crop.up for row in rows] == [row.crop.up for row in tray.rows]
    if tray.is_draft and not is_as_laid:  # the draft's own depths no longer hold
        drafted = {marker.depth_m for row in with_depths_pinned(tray.rows) for marker in row.markers}
        rows = [replace(row, markers=tuple(m for m in row.markers if m.depth_m not in drafted)) for row in rows]
    if abs(full_m - max(row.length_m for row in tray.rows)) > 1e-4:
        rows = with_lengths(rows, full_m)
    boxes = [CropBox(_whole_px(box)).within(size) for box in sent["not_rock"]]
    rows = with_not_rock(rows, [box.box for box in boxes if min(box.size_px) > 0])
    if np.allclose((top_m, bottom_m), tray.span_m, rtol=0, atol=1e-4):
        return replace(tray, doubt="", is_draft=False).with_rows(rows)
    return Tray(tray.hole, tray.image, with_depths(rows, top_m, bottom_m), is_draft=False)


def _edited_row(tray: Tray, old: Row | None, sent: dict[str, Any], size: tuple[int, int]) -> Row:
    """A row that is new, or of another length, has the tray's scale. A marker at an end stays at that end."""
    crop, longest = _checked_crop(sent, size), max(tray.rows, key=lambda row: row.length_m)
    shared = {heading: cell for heading, cell in tray.rows[0].cells.items() if heading.lower() != "section"}
    ends = {round(old.crop.along_px(end)): round(crop.along_px(end)) for end in (0, 1)} if old else {}
    markers = tuple(Marker(ends.get(round(px), round(px)), float(depth_m)) for px, depth_m in sent["markers"])
    row = replace(old or Row(crop, cells=shared), crop=crop, markers=markers)
    if old and abs(crop.size_px[1] / old.crop.size_px[1] - 1) < _SAME_LENGTH:
        return row
    return with_lengths([row], longest.length_m, longest.crop.size_px[1])[0]


@contextlib.contextmanager
def serving(sections: PathLike, port: int = 0, columns: ColumnChoices = None) -> Iterator[str]:
    """Serve the page on loopback, and yield its address."""
    check_port(port)
    editor = TrayEditor(Path(sections), columns)
    routes: Routes = {
        "GET state": editor.state,
        "GET picture/<int:number>": lambda number: jpeg_response(editor.picture(number)),
        "POST save": lambda: editor.save(request.get_json()),
        "POST accept": lambda: editor.accept(request.get_json()),
        "POST carry": lambda: editor.carry(request.get_json()),
        "POST undo": editor.undo,
    }
    with serving_page("trays", routes, port) as address:
        yield address
