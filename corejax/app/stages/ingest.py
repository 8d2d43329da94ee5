"""`corejax ingest`."""

import dataclasses
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from corejax.app.choices import Choices
from corejax.app.folder import Run
from corejax.app.input_tables import InputTables
from corejax.app.runner import Stage, invalidate
from corejax.core.cutting import check_patch_size, cut_sections, native_patch_px
from corejax.core.located import cut_located_images, is_survey, read_located_images
from corejax.core.sections import read_sections
from corejax.data.store import Cut, Store
from corejax.errors import CorejaxError
from corejax.io.tables import Table
from corejax.progress import progress, say
from corejax.settings import IngestSettings

_MOST_DEFAULT_PX = 128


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


def _starting_store(
    run: Run, old: Store | None, settings: IngestSettings, listed: list[Any], survey: bool, append: bool
) -> Store:
    """The present store if it can simply grow, or else an empty one."""
    if old is None:
        return Store(run.path / "store", settings, [], 0)
    known = {source["fingerprint"] for source in old.sources}
    unlisted = known - {source.fingerprint for source in listed}
    places = {place for source in old.sources if source["fingerprint"] in unlisted for place in source["places"]}
    changed = [source for source in listed if source.fingerprint not in known and places & set(source.identities)]
    same_cut = old.settings == settings and ("hole" not in old.sources[0]) == survey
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
    if run.record("pretrain") and unlisted == known and not changed and not run.recall("predicts"):
        raise CorejaxError(
            f"{run.path} was trained on other sections; add these with `append`, or give `out` a new folder"
        )
    return Store(run.path / "store", settings, [], old.generation + 1)


def _keeps_encoder(old: Store | None, new: Store) -> bool:
    """Whether the patch settings are the same, and most of the old scans are still listed, at any depth."""
    scans = {source["places"][0] for source in new.sources}
    return bool(
        old
        and old.settings == new.settings
        and 2 * sum(s["places"][0] in scans for s in old.sources) > len(old.sources)
    )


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


def _ingest(run: Run, tables: InputTables, choices: Choices, append: bool, check: Callable[[Store], None]) -> None:
    stage = Stage(run, "ingest", Choices(forget=choices.forget))
    table = tables.table(stage)
    assert table
    survey = is_survey(table)
    listed: list[Any] = read_located_images(table) if survey else read_sections(table, quick=True)
    old = Store.open(run.path / "store")
    settings = _with_patch_px(_settings(old, choices), listed, survey)
    store = _starting_store(run, old, settings, listed, survey, append)
    known = {source["fingerprint"] for source in store.sources}
    if new := [source for source in listed if source.fingerprint not in known]:
        store = _grown(run, store, new, table, check)
        if not (old and old.fingerprint == store.fingerprint):  # or else a damaged store was only cut again
            invalidate(run, "classify" if _keeps_encoder(old, store) else "pretrain")
        store.commit()
        say(f"ingest: the run holds {len(store):,} patches of {store.patch_px} px")
    else:
        check(store)
        say("ingest: up to date")
    stage.remember()
    run.store = store


def ingest_stage(
    run: Run,
    tables: InputTables,
    choices: Choices,
    append: bool = False,
    check: Callable[[Store], None] = lambda _: None,
) -> None:
    """Bring the store up to date. `check` sees it before it counts, and may raise to leave the run as it was."""
    run.on_first(lambda: _ingest(run, tables, choices, append, check))
