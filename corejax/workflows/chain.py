"""`corejax run` and `corejax demo`: every stage in turn."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from corejax.data.files import PathLike
from corejax.data.generated import LOG_GROUPS, generate_hole
from corejax.data.layout import CoreLayout
from corejax.data.store import Store
from corejax.data.tables import ColumnChoices, read_table
from corejax.downhole.groups import read_expert, resolve_groups
from corejax.errors import CorejaxError
from corejax.progress import say
from corejax.settings import ClassifySettings, IngestSettings, LogSettings, PretrainSettings, Settings
from corejax.workflows.classifying import classify, load_labels
from corejax.workflows.folder import Run, writing
from corejax.workflows.ingesting import ingest
from corejax.workflows.logs import log
from corejax.workflows.pretraining import pretrain
from corejax.workflows.reporting import report
from corejax.workflows.saved_labels import default_labels
from corejax.workflows.starts import start_fingerprint

_STAGES: list[type[Settings]] = [IngestSettings, PretrainSettings, ClassifySettings, LogSettings]
_DEMO_TRAINING: dict[str, Any] = {"init": "random", "steps": 600, "batch_size": 64}


def _by_stage(options: dict[str, Any]) -> list[dict[str, Any]]:
    """Each stage's options, checked."""
    if unknown := sorted(set(options).difference(*(stage.names() for stage in _STAGES))):
        raise CorejaxError(f"unknown option {unknown[0]!r}; see `corejax run --help`")
    shares = [{name: options[name] for name in stage.names() if options.get(name) is not None} for stage in _STAGES]
    for stage, share in zip(_STAGES, shares, strict=True):
        stage.build(**share)
    start_fingerprint(options.get("init") or "random")
    return shares


def _columns_in(table: PathLike | None, columns: ColumnChoices, tables: list[PathLike | None]) -> dict[str, str]:
    """The choices that name one of this table's headings, or no heading of any table, which is then an error."""

    def holds(path: PathLike | None, name: str, heading: str) -> bool:
        try:
            return bool(path and read_table(path, {name: heading}))
        except CorejaxError:
            return False

    return {n: h for n, h in (columns or {}).items() if holds(table, n, h) or not any(holds(t, n, h) for t in tables)}


def run(
    sections: PathLike,
    labels: PathLike | None = None,
    out: PathLike = "run",
    *,
    expert: PathLike | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    hole: str | None = None,
    columns: ColumnChoices = None,
    append: bool = False,
    retrain: bool = False,
    **options: Any,
) -> Path:
    """`ingest`, `pretrain`, `classify`, `log` and `report`, with their arguments. Returns the report's path.

    Every table is checked before the run folder changes, and stages that are up to date are skipped. With no
    pretraining option, a run keeps its encoder, or else its last settings.
    """
    for_ingest, for_pretrain, for_classify, for_log = _by_stage(options)
    tables = [sections, labels, expert]
    in_sections, in_labels, in_expert = (_columns_in(table, columns, tables) for table in tables)
    with writing(out, create=True) as folder:
        table = labels or default_labels(folder)

        def check_tables(store: Store) -> None:
            classes = load_labels(table, store.layout, hole, in_labels)[1].classes
            named = resolve_groups(groups, classes, bool(expert))
            if named and not isinstance(store.layout, CoreLayout):
                raise CorejaxError(
                    f"{sections} lists located images, which have no downhole log; leave out --group and --expert"
                )
            if expert and isinstance(store.layout, CoreLayout):
                read_expert(read_table(expert, in_expert), named, store.layout.sections, hole)

        store = ingest(sections, out, append=append, columns=in_sections, check=check_tables, **for_ingest)
        current = Run(out).stage("pretrain")
        if for_pretrain or retrain or not (current and folder.inside(current["folder"]).exists()):
            pretrain(out, retrain=retrain, **for_pretrain or folder.recall("pretrain") or {})
        else:
            say("pretrain: keeping the run's encoder")
        classify(out, labels, hole=hole, columns=in_labels, **for_classify)
        if isinstance(store.layout, CoreLayout):
            log(out, expert, groups=groups, hole=hole, columns=in_expert, **for_log)
        return report(out)


def demo(out: PathLike, *, length_m: float = 10.0, px_per_mm: float = 3.2, **options: Any) -> Path:
    """Generate a hole in `out/generated` and `run` on it, offline. Returns the report's path."""
    _by_stage(options)
    with writing(out, create=True) as folder:
        if (folder.path / "store").exists() and not (folder.path / "generated").exists():
            raise CorejaxError(f"{out} holds a run on other core; give --out a new folder")
        say("demo: this hole is generated, so it shows the workflow and proves nothing about real rock")
        hole = generate_hole(folder.path / "generated", length_m, px_per_mm, seed=options.get("seed") or 0)
        training = {name: value for name, value in _DEMO_TRAINING.items() if name != "steps" or "epochs" not in options}
        found = set(read_table(hole.labels).read(["label"]).label)
        groups = {
            group: kept for group, names in LOG_GROUPS.items() if (kept := [name for name in names if name in found])
        }
        return run(hole.sections, hole.labels, out, expert=hole.expert, groups=groups, **training | options)
