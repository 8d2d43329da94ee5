"""`corejax run` and `corejax demo`: every stage in turn."""

from pathlib import Path
from typing import Any

from corejax import hosts
from corejax.app.choices import Choices
from corejax.app.current_labels import take_in_labels
from corejax.app.folder import Run
from corejax.app.initial_weights import init_fingerprint
from corejax.app.input_tables import InputTables
from corejax.app.label_record import LabelRecord
from corejax.app.results import set_depth_unit
from corejax.app.runner import Stage
from corejax.app.stages.classify import classify_stage
from corejax.app.stages.ingest import ingest_stage
from corejax.app.stages.log import log_stage, read_comparison, with_groups
from corejax.app.stages.pretrain import pretrain_stage
from corejax.app.stages.report import report_stage
from corejax.app.watching import Watchers
from corejax.core.generated import LOG_GROUPS, generate_hole
from corejax.data.layout import CoreLayout
from corejax.data.store import Store
from corejax.errors import CorejaxError
from corejax.io.units import check_depth_unit
from corejax.progress import say
from corejax.settings.training import PretrainSettings

CHAIN = ("ingest", "pretrain", "classify", "log")
_DEMO_TRAINING: dict[str, Any] = {"init": "random", "steps": 600, "batch_size": 64}


def run_stages(
    run: Run,
    tables: InputTables,
    choices: list[Choices],
    watchers: Watchers,
    append: bool = False,
    drop: bool = False,
    retrain: bool = False,
    depth_unit: str | None = None,
) -> Path:
    """Check every table and setting, and only then change the run. `choices` has an entry for each of `CHAIN`."""
    for_ingest, for_pretrain, for_classify, for_log = choices
    check_depth_unit(depth_unit)
    if for_pretrain or retrain:
        init_fingerprint(Stage(run, "pretrain", for_pretrain).settings(PretrainSettings).init)
    classifying, logging = Stage(run, "classify", for_classify), Stage(run, "log", for_log)

    def check_tables(store: Store, record: LabelRecord) -> None:
        take_in_labels(record, tables, classifying)
        if record.changes or logging.options.keys() & {"groups", "expert"}:
            read_comparison(run, tables, logging, store.layout, record.require_classes(2).classes)

    def log() -> None:
        if isinstance(run.store.layout, CoreLayout):
            log_stage(run, tables, for_log)

    hosts.on_first(lambda: tables.read([Stage(run, "ingest", for_ingest), classifying, logging]))
    ingest_stage(run, tables, for_ingest, append=append, drop=drop, check=check_tables)
    set_depth_unit(run, depth_unit)
    pretrain_stage(run, for_pretrain, retrain, watchers)
    classify_stage(run, tables, for_classify)
    run.on_first(log)
    return report_stage(run)


def run_demo(run: Run, length_m: float, px_per_mm: float, choices: list[Choices], watchers: Watchers) -> Path:
    """Generate a hole within the run, and run every stage on it. Options that are left out take the demo's values."""
    if hosts.on_first(lambda: (run.path / "store").exists() and not (run.path / "generated").exists()):
        raise CorejaxError(f"{run.path} holds a run on other core; give `out` a new folder")
    for_ingest, for_pretrain, for_classify, for_log = choices
    training = _DEMO_TRAINING | ({"steps": None} if "epochs" in for_pretrain.given else {}) | for_pretrain.given
    seed, for_pretrain = PretrainSettings(**training).seed, Choices(PretrainSettings.checked(training))
    say("demo: this hole is generated, so it shows the workflow and proves nothing about real rock")
    hole = generate_hole(run.path / "generated", length_m, px_per_mm, seed=seed)
    groups = {group: [name for name in names if name in hole.classes] for group, names in LOG_GROUPS.items()}
    for_log = with_groups(for_log, {group: names for group, names in groups.items() if names}, hole.expert)
    tables = InputTables({"ingest": hole.sections, "classify": hole.labels, "log": hole.expert}, None)
    return run_stages(run, tables, [for_ingest, for_pretrain, for_classify, for_log], watchers, drop=True)
