"""`corejax ingest`."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.runner import Stage, invalidate
from corejax.core.cutting import check_patch_size, cut_sections, native_patch_px
from corejax.core.located import cut_located_images, is_survey, read_located_images
from corejax.core.scan_places import geometry_of, scan_record, shares_pixels
from corejax.core.sections import Section, read_sections
from corejax.data.store import Cut, Store
from corejax.errors import CorejaxError
from corejax.io.tables import Table
from corejax.progress import progress, say
from corejax.settings import IngestSettings

_MOST_DEFAULT_PX = 128

Check = Callable[[Store, LabelRecord], None]


def _settings(old: Store | None, choices: Choices) -> IngestSettings:
    """The store is what remembers these options. Another `patch_mm` takes the `patch_px` that suits it."""
    kept = {name: value for name, value in old.settings.values().items() if name not in choices.forget} if old else {}
    settings = IngestSettings(**kept | choices.given)
    if old and settings.patch_mm != old.settings.patch_mm:
        return dataclasses.replace(settings, patch_px=choices.given.get("patch_px"))
    return settings


def _counted(cuts: Iterable[Cut], total: int, unit: str) -> Iterator[Cut]:
    with progress("ingest", total, unit) as advance:
        for cut in cuts:
            yield cut
            advance(1)


def _starting_store(run: Run, old: Store | None, settings: IngestSettings, listed: list[Any], append: bool) -> Store:
    """The present store if it can simply grow, or else an empty one."""
    if old is None:
        return Store(run.path / "store", settings, [], 0)
    known = {source["fingerprint"] for source in old.sources}
    unlisted = known - {source.fingerprint for source in listed}
    places = {place for source in old.sources if source["fingerprint"] in unlisted for place in source["places"]}
    changed = [source for source in listed if source.fingerprint not in known and places & set(source.identities)]
    same_cut = old.settings == settings and ("hole" in old.sources[0]) == isinstance(listed[0], Section)
    if append and changed:
        raise CorejaxError(
            f"{changed[0].image} is in {run.path} already, and differs; list everything and leave `append` out"
        )
    if append and not same_cut:
        raise CorejaxError(f"`append` cannot change how {run.path} was ingested; leave the other options out")
    if append:
        old.check()
    if same_cut and (append or not unlisted) and not old.damaged_files:
        return old
    return Store(run.path / "store", settings, [], old.generation + 1)


def _sources_of_other_scans(old: Store, listed: list[Any]) -> list[dict[str, Any]]:
    """The store's sources whose pixels no listed row shows."""
    pixels = {source.identities[0] for source in listed}
    others = [source for source in old.sources if source["places"][0] not in pixels]
    if not (others and "hole" in others[0] and isinstance(listed[0], Section)):
        return others
    scans, recorded = [scan_record(section) for section in listed], geometry_of(others, listed)
    return [s for s, was in zip(others, recorded, strict=True) if not any(shares_pixels(was, scan) for scan in scans)]


def _check_nothing_is_lost(run: Run, old: Store, listed: list[Any], table: Table, drop: bool) -> None:
    """A trained run loses sections only on request, or when under half of the rows are deleted from its own table."""
    rows = {source.identities[1] for source in listed}
    if not (lost := [source for source in _sources_of_other_scans(old, listed) if source["places"][1] not in rows]):
        return
    names = ", ".join(source.get("section") or source["image"] for source in lost[:5]) + ", ..." * (len(lost) > 5)
    is_row_deleted = run.recall("sections table") == table.path.name and 2 * len(lost) < len(old.sources)
    if drop or is_row_deleted or not run.record("pretrain"):
        say(f"ingest: dropping {len(lost):,} that {table.path.name} does not list: {names}")
    elif len(lost) == len(old.sources):
        raise CorejaxError(
            f"{run.path} was trained on other sections; add these with `append`, or give `out` a new folder"
        )
    else:
        raise CorejaxError(
            f"{table.path} does not list {len(lost):,} of the run's {len(old.sources):,} sections ({names});"
            " add `append` to keep them, or `drop` to remove them"
        )


def _keeps_encoder(old: Store | None, new: Store, listed: list[Any]) -> bool:
    """Whether the patch settings are the same, and most of the old scans are still there, at any depth."""
    if not old or old.settings != new.settings:
        return False
    return new.generation == old.generation or 2 * len(_sources_of_other_scans(old, listed)) < len(old.sources)


def _note_sections(record: LabelRecord, old: Store, new: Store, listed: list[Any]) -> None:
    """If any section has changed, record where they all lay, so that labelled points can follow their scans."""
    has_changed = not {source["fingerprint"] for source in old.sources} <= {
        source["fingerprint"] for source in new.sources
    }
    if has_changed and record.changes and "hole" in old.sources[0] and isinstance(listed[0], Section):
        record.add(
            "sections", "the sections changed; points follow their scans", geometry=geometry_of(old.sources, listed)
        )


@contextlib.contextmanager
def _labels_moved(run: Run, old: Store | None, new: Store, listed: list[Any], save: bool) -> Iterator[LabelRecord]:
    """The run's record on the new patches. With `save`, nothing else can change it until the block has ended."""
    record = LabelRecord(run, old if old and not old.damaged_files else new)
    with record.editing(save and bool(record.changes or record.file.path.exists())):
        if old:
            _note_sections(record, old, new, listed)
        record.move_to(new, save)
        yield record


def _with_patch_px(settings: IngestSettings, listed: list[Any], survey: bool) -> IngestSettings:
    if survey:
        native_px = round(np.median([min(image.file.size) for image in listed]))
    else:
        check_patch_size(listed, settings)
        native_px = native_patch_px(listed, settings.patch_mm)
    return dataclasses.replace(settings, patch_px=settings.patch_px or max(4, min(native_px, _MOST_DEFAULT_PX)))


def _grown(run: Run, store: Store, new: list[Any], table: Table, check: Callable[[Store], None]) -> Store:
    """The store with the new sources' patches, not yet committed."""
    survey, settings = is_survey(table), store.settings
    patches = len(new) if survey else sum(s.length_mm * s.width_mm for s in new) / settings.patch_mm**2
    if (needed := patches * store.patch_px**2 * 3) > shutil.disk_usage(run.path).free:
        raise CorejaxError(
            f"{run.path}: the patches need {needed / 1e9:.3g} GB, more than is free; make room or lower `patch_px`"
        )
    cuts = cut_located_images(new, settings) if survey else cut_sections(new, settings)
    grown = None
    try:
        grown = store.extended(_counted(cuts, len(new), "images" if survey else "sections"))
        if not len(grown):
            raise CorejaxError(f"{table.path}: no patch has a picture in it; check the images and `patch_mm`")
        check(grown)
    except CorejaxError:
        store.drop_uncommitted()
        if grown is None and not survey:
            read_sections(table)  # a scan would not decode: name all such, with their rows
        raise
    return grown


def _ingest(run: Run, tables: InputTables, choices: Choices, append: bool, drop: bool, check: Check | None) -> None:
    stage = Stage(run, "ingest", Choices(forget=choices.forget))
    table = tables.table(stage)
    assert table
    survey = is_survey(table)
    listed: list[Any] = read_located_images(table) if survey else read_sections(table, quick=True)
    old = Store.open(run.path / "store")
    settings = _with_patch_px(_settings(old, choices), listed, survey)
    store = _starting_store(run, old, settings, listed, append)
    if old and not append:
        _check_nothing_is_lost(run, old, listed, table, drop)

    def check_store(store: Store) -> None:
        if check:
            with _labels_moved(run, old, store, listed, save=False) as record:
                check(store, record)

    known = {source["fingerprint"] for source in store.sources}
    if new := [source for source in listed if source.fingerprint not in known]:
        store = _grown(run, store, new, table, check_store)
        is_repair = old and old.fingerprint == store.fingerprint
        if not is_repair:
            invalidate(run, "classify" if _keeps_encoder(old, store, listed) else "pretrain")
        with _labels_moved(run, old, store, listed, save=True) if old else contextlib.nullcontext():
            store.commit()
        say(f"ingest: the run holds {len(store):,} patches of {store.patch_px} px")
        if blank := [source.get("section") or source["image"] for source in store.sources if not source["patches"]]:
            say(f"ingest: these have no picture, and give no patch: {', '.join(blank)}")
    else:
        check_store(store)
        say("ingest: up to date")
    if new or not append:
        run.remember("sections table", None if append else table.path.name)
    stage.remember()
    run.store = store


def ingest_stage(
    run: Run,
    tables: InputTables,
    choices: Choices,
    *,
    append: bool = False,
    drop: bool = False,
    check: Check | None = None,
) -> None:
    """Bring the store up to date. `check` sees it and its labels first, and may raise to leave the run as it was."""
    run.on_first(lambda: _ingest(run, tables, choices, append, drop, check))
