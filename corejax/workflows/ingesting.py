"""`corejax ingest`."""

import dataclasses
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from corejax.data.cutting import Cut, check_patch_size, cut_sections, native_patch_px
from corejax.data.files import PathLike
from corejax.data.located import cut_located_images, is_survey, read_located_images
from corejax.data.sections import read_sections
from corejax.data.store import Store
from corejax.data.tables import ColumnChoices, read_table
from corejax.errors import CorejaxError
from corejax.progress import progress, say
from corejax.settings import IngestSettings
from corejax.workflows.folder import Run, check_free, writing

_MOST_DEFAULT_PX = 128


def _settings(old: Store | None, options: dict[str, Any]) -> IngestSettings:
    """Options that are left out keep the store's values."""
    given = {name: value for name, value in options.items() if value is not None}
    kept = dataclasses.asdict(old.settings) if old else {}
    if given.get("patch_mm", kept.get("patch_mm")) != kept.get("patch_mm"):
        kept.pop("patch_px", None)
    return IngestSettings.build(**kept | given)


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
    changed = [source for source in listed if source.fingerprint not in known and places & set(source.places)]
    same_cut = old.settings == settings and ("hole" not in old.sources[0]) == survey
    if append and changed:
        raise CorejaxError(
            f"{changed[0].image} is in {run.path} already, and differs; list everything and leave --append out"
        )
    if append and not same_cut:
        raise CorejaxError(f"--append cannot change how {run.path} was ingested; leave the other options out")
    if same_cut and (append or not unlisted):
        return old
    if run.stage("pretrain") and unlisted == known and not changed and not run.recall("predicts"):
        raise CorejaxError(
            f"{run.path} was trained on other sections; add these with --append, or give --out a new folder"
        )
    return Store(run.path / "store", settings, [], old.generation + 1)


def _keeps_encoder(old: Store | None, new: Store) -> bool:
    """Whether most of what the encoder may have seen is still there, whatever its depths now are."""
    scans = {source["places"][0] for source in new.sources}
    return bool(
        old
        and old.settings == new.settings
        and 2 * sum(s["places"][0] in scans for s in old.sources) > len(old.sources)
    )


def ingest(
    sections: PathLike,
    out: PathLike,
    *,
    append: bool = False,
    columns: ColumnChoices = None,
    check: Callable[[Store], None] = lambda store: None,
    **options: Any,
) -> Store:
    """Cut the images of a SECTIONS table (or a table of located images) into the patch store of a run folder.

    If the run holds some of them already, only the new ones are cut, and the trained encoder stays. If any
    was changed or removed, the store is rebuilt; the encoder stays if most scans and the patch size do.

    Args:
        sections: the table.
        out: the run folder.
        append: keep the sections that the run holds and the table does not list.
        columns: which heading is meant, as in {"top": "Top Depth [m]"}.
        check: sees the new store before it counts, and may raise to leave the run as it was.
        options: fields of `corejax.settings.IngestSettings`. Those left out keep the run's values.
    """
    IngestSettings.build(**options)
    check_free(out)
    table = read_table(sections, columns)
    survey = is_survey(table)
    listed: list[Any] = read_located_images(table) if survey else read_sections(table, quick=True)
    with writing(out, create=True) as run:
        old = Store.open(run.path / "store")
        settings = _settings(old, options)
        if survey:
            native_px = round(np.median([min(image.file.size) for image in listed]))
        else:
            check_patch_size(listed, settings)
            native_px = native_patch_px(listed, settings.patch_mm)
        settings = dataclasses.replace(settings, patch_px=settings.patch_px or max(4, min(native_px, _MOST_DEFAULT_PX)))
        store = _starting_store(run, old, settings, listed, survey, append)
        known = {source["fingerprint"] for source in store.sources}
        if not (new := [source for source in listed if source.fingerprint not in known]):
            check(store)
            say("ingest: up to date")
            return store
        patches = len(new) if survey else sum(s.length_mm * s.width_mm for s in new) / settings.patch_mm**2
        if (needed := patches * store.patch_px**2 * 3) > shutil.disk_usage(run.path).free:
            raise CorejaxError(
                f"{out}: the patches need {needed / 1e9:.3g} GB, more than is free; make room or lower --patch-px"
            )
        cuts = cut_located_images(new, settings) if survey else cut_sections(new, settings)
        grown = None
        try:
            grown = store.extended(_counted(cuts, len(new), "images" if survey else "sections"))
            if not len(grown):
                raise CorejaxError(f"{sections}: no patch has a picture in it; check the images and --patch-mm")
            check(grown)
        except CorejaxError:
            store.drop_uncommitted()
            if grown is None and not survey:
                read_sections(table)  # a scan would not decode: name all such, with their rows
            raise
        run.invalidate("classify" if _keeps_encoder(old, grown) else "pretrain")
        grown.commit()
    say(f"ingest: the run holds {len(grown):,} patches of {grown.patch_px} px")
    return grown
