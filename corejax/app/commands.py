"""The commands, as functions. The command line is built from their signatures and docstrings.

Each imports what it needs when it is called, so that `import corejax` and `corejax --help` load no heavy library.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from corejax import hosts
from corejax.app.choices import choices_for
from corejax.io.files import PathLike
from corejax.io.headers import ColumnChoices
from corejax.settings.core import ClassifyOptions, IngestOptions, IngestSettings, LogOptions
from corejax.settings.training import FinetuneOptions, PretrainOptions

if TYPE_CHECKING:
    import pandas as pd
    from flax.linen import Module

    from corejax.data.store import Store
    from corejax.training.callbacks import Callback


class RunOptions(IngestOptions, PretrainOptions, ClassifyOptions, LogOptions, total=False):
    """The keywords of every stage of `run`. `recipe` and `seed` go to both `pretrain` and `classify`."""


def _table_on_first(make: Callable[[], "pd.DataFrame"]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(**hosts.on_first(lambda: make().to_dict("split"))) if hosts.are_several() else make()


def demo(
    out: PathLike,
    *,
    length_m: float = 10.0,
    px_per_mm: float = 3.2,
    tensorboard: PathLike | None = None,
    callback: "Callback | None" = None,
    **options: Unpack[RunOptions],
) -> Path:
    """Generate a hole and run every stage on it, offline.

    Args:
        out: the run folder. The hole goes into its subfolder "generated".
        length_m: length of the generated hole.
        px_per_mm: resolution of the generated scans.
        tensorboard: a folder to write the training's curves to.
        callback: is given each row that the training logs.
        options: as for `run`.

    Returns:
        The report's path.
    """
    from corejax.app.chain import CHAIN, run_demo
    from corejax.app.folder import writing
    from corejax.app.watching import Watchers

    choices = choices_for(CHAIN, options)
    with writing(out, create=True) as opened:
        return run_demo(opened, length_m, px_per_mm, choices, Watchers(callback, tensorboard))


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
    drop: bool = False,
    retrain: bool = False,
    depth_unit: str | None = None,
    forget: Sequence[str] = (),
    tensorboard: PathLike | None = None,
    callback: "Callback | None" = None,
    **options: Unpack[RunOptions],
) -> Path:
    """Ingest, pretrain, classify, log and report.

    Every table is checked before the run folder changes. Stages that are up to date are skipped, and each stage
    remembers its options.

    Args:
        sections: a table of hole,image,top_m,bottom_m; or of image,x_m,y_m[,z_m].
        labels: a table of hole,top_m,bottom_m,label or of hole,depth_m,x_mm,label (default: the run's own).
        out: the run folder.
        expert: an expert's intervals, with percentages or classes, to compare with.
        groups: groups of classes to log, as in `groups={"fresh": "gabbro,olivine gabbro"}`.
        hole: the hole that a table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"top": "Top Depth [m]"}`.
        append: keep the sections that the run holds and the table does not list.
        drop: remove them, though the run was trained on them.
        retrain: train anew if sections were added or edited since the encoder was trained.
        depth_unit: m or ft, for the depths in the run's tables, LAS files and pages. The run keeps it.
        forget: the names of options that the run should no longer remember, or "all".
        tensorboard: a folder to write the training's curves to.
        callback: is given each row that the training logs.
        options: those of `ingest`, `pretrain`, `classify` and `log`.

    Returns:
        The report's path.
    """
    from corejax.app.chain import CHAIN, run_stages
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables
    from corejax.app.stages.log import with_groups
    from corejax.app.watching import Watchers

    *choices, for_log = choices_for(CHAIN, options, forget)
    choices.append(with_groups(for_log, groups, expert))
    tables = InputTables({"ingest": sections, "classify": labels, "log": expert}, columns, hole)
    with writing(out, create=True) as opened:
        return run_stages(opened, tables, choices, Watchers(callback, tensorboard), append, drop, retrain, depth_unit)


def sections(
    source: PathLike,
    summary: PathLike | None = None,
    out: PathLike | None = None,
    *,
    geometry: str | None = None,
    numbered_cc: bool = False,
    row_length_m: float | None = None,
    core_width_mm: float | None = None,
    append: bool = False,
    depth_unit: str | None = None,
    columns: ColumnChoices = None,
    **options: Unpack[IngestOptions],
) -> Path:
    """Draft a SECTIONS table from a folder of scans or tray photos, and draw a contact sheet.

    Args:
        source: a folder of scans or tray photos; or a SECTIONS table, to draw only its sheet.
        summary: an IODP or ICDP section summary, or a table of hole,image,top_m,bottom_m (default: depths are in the
            file names).
        out: the table, with the sheet beside it (default: sections.csv, or the table that is given).
        geometry: flat, or cylinder for 360° scans (default: flat).
        numbered_cc: an image numbered one past its core's last section is the core catcher.
        row_length_m: the real length of a full row in a tray (default: what most photographs' depths imply).
        core_width_mm: or the real width of a row.
        append: keep the table's trays as they are, and add the photographs that it does not list.
        depth_unit: m or ft, for depths in file names that give no unit.
        columns: which heading is meant, as in `columns={"top": "Top depth CSF-B (m)"}`.
        options: the fields of `corejax.settings.IngestSettings`.

    Returns:
        The sheet's path.
    """
    from corejax.app.drafting import Drafting, draft_and_draw
    from corejax.core.trays.drafting import Scale

    settings = IngestSettings(**options)
    table = Path(out or (source if Path(source).is_file() else "sections.csv"))
    drafting = Drafting(summary, geometry, numbered_cc, depth_unit, Scale(row_length_m, core_width_mm), append, columns)
    hosts.on_first(lambda: draft_and_draw(Path(source), table, drafting, settings))
    return table.with_suffix(".html")


def trays(sections: PathLike, *, port: int = 0, browser: bool = True, columns: ColumnChoices = None) -> None:
    """Correct the rows of core in tray photos, in the browser, until interrupted.

    Args:
        sections: a SECTIONS table. Each change is saved to it as it is made.
        port: on 127.0.0.1; 0 takes a free one.
        browser: open the page, or only print its address.
        columns: which heading is meant, as in `columns={"top": "Top Depth [m]"}`.
    """
    from corejax.app.local_server import serve_until_interrupted
    from corejax.app.tray_editor import serving

    with serving(sections, port, columns) as address:
        serve_until_interrupted(address, browser, "trays: open that address. Stop with Ctrl-C")


def ingest(
    sections: PathLike,
    out: PathLike,
    *,
    append: bool = False,
    drop: bool = False,
    columns: ColumnChoices = None,
    depth_unit: str | None = None,
    forget: Sequence[str] = (),
    **options: Unpack[IngestOptions],
) -> "Store":
    """Cut scans into patches.

    If the run holds some of them already, only the new ones are cut, and the trained encoder stays. If any was changed
    or removed, the store is rebuilt; the encoder stays if most scans and the patch size do.

    Args:
        sections: a table of hole,image,top_m,bottom_m; or of image,x_m,y_m[,z_m].
        out: the run folder.
        append: keep the sections that the run holds and the table does not list.
        drop: remove them, though the run was trained on them.
        columns: which heading is meant, as in `columns={"top": "Top Depth [m]"}`.
        depth_unit: m or ft, for the depths in the run's tables, LAS files and pages. The run keeps it.
        forget: the names of options that the run should no longer remember, or "all".
        options: the fields of `corejax.settings.IngestSettings`.

    Returns:
        The patch store.
    """
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables
    from corejax.app.results import set_depth_unit
    from corejax.app.stages.ingest import ingest_stage

    (choices,) = choices_for(["ingest"], options, forget)
    with writing(out, create=True) as opened:
        ingest_stage(opened, InputTables({"ingest": sections}, columns), choices, append=append, drop=drop)
        set_depth_unit(opened, depth_unit)
        return opened.shared_store()


def pretrain(
    folder: PathLike,
    *,
    retrain: bool = False,
    forget: Sequence[str] = (),
    tensorboard: PathLike | None = None,
    callback: "Callback | None" = None,
    **options: Unpack[PretrainOptions],
) -> Path:
    """Train an encoder without labels, and embed every patch.

    Each set of options trains its own encoder. With none, the run keeps its encoder. An interrupted training resumes,
    and an earlier encoder comes back without training when its options are given again.

    Args:
        folder: a run that has been through `ingest`.
        retrain: train anew if sections were added or edited since the encoder was trained.
        forget: the names of options that the run should no longer remember, or "all".
        tensorboard: a folder to write the training's curves to.
        callback: is given each row that the training logs.
        options: the fields of `corejax.settings.PretrainSettings`. `arch`, `augmentation` and `method` may be your own.

    Returns:
        The encoder's folder.
    """
    from corejax.app.folder import writing
    from corejax.app.stages.pretrain import pretrain_stage
    from corejax.app.watching import Watchers

    (choices,) = choices_for(["pretrain"], options, forget)
    with writing(folder) as opened:
        return pretrain_stage(opened, choices, retrain, Watchers(callback, tensorboard))


def classify(
    folder: PathLike,
    labels: PathLike | None = None,
    *,
    hole: str | None = None,
    columns: ColumnChoices = None,
    redo: bool = False,
    forget: Sequence[str] = (),
    **options: Unpack[ClassifyOptions],
) -> dict[str, Any]:
    """Give every patch a class, from a few labels.

    Args:
        folder: a run that has been through `pretrain`.
        labels: a table of hole,top_m,bottom_m,label or of hole,depth_m,x_mm,label (default: the run's own).
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"label": "Principal lithology"}`.
        redo: classify even if nothing changed, in place of a fine-tuned result.
        forget: the names of options that the run should no longer remember, or "all".
        options: the fields of `corejax.settings.ClassifySettings`.

    Returns:
        The contents of `metrics.json`.
    """
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables
    from corejax.app.stages.classify import classify_stage

    (choices,) = choices_for(["classify"], options, forget)
    with writing(folder) as opened:
        return classify_stage(opened, InputTables({"classify": labels}, columns, hole), choices, redo)


def finetune(
    folder: PathLike,
    *,
    forget: Sequence[str] = (),
    tensorboard: PathLike | None = None,
    callback: "Callback | None" = None,
    **options: Unpack[FinetuneOptions],
) -> dict[str, Any]:
    """Train a ResNet on the SVM's classes.

    The score comes from a first training in which a third of the labelled blocks reach neither the SVM nor the network.

    Args:
        folder: a run that has been through `classify`.
        forget: the names of options that the run should no longer remember, or "all".
        tensorboard: a folder to write the training's curves to.
        callback: is given each row that the training logs.
        options: the fields of `corejax.settings.FinetuneSettings`.

    Returns:
        The contents of `metrics.json`, where "svm_macro_f1" is the SVM's score on the same blocks.
    """
    from corejax.app.folder import writing
    from corejax.app.stages.finetune import finetune_stage
    from corejax.app.watching import Watchers

    (choices,) = choices_for(["finetune"], options, forget)
    with writing(folder) as opened:
        return finetune_stage(opened, choices, Watchers(callback, tensorboard))


def log(
    folder: PathLike,
    expert: PathLike | None = None,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    hole: str | None = None,
    columns: ColumnChoices = None,
    depth_unit: str | None = None,
    forget: Sequence[str] = (),
    **options: Unpack[LogOptions],
) -> "pd.DataFrame":
    """Write the downhole log, the intervals and LAS.

    Args:
        folder: a run that has been through `classify`.
        expert: an expert's intervals, with percentages or classes, to compare with. The run keeps a copy.
        groups: groups of classes to log, as in `groups={"fresh": "gabbro,olivine gabbro"}`. With an expert and no
            groups, each class is a group.
        hole: the hole that the expert's table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"top": "Top Depth [m]"}`.
        depth_unit: m or ft, for the depths in the run's tables, LAS files and pages. The run keeps it.
        forget: the names of options that the run should no longer remember, or "all".
        options: the fields of `corejax.settings.LogSettings`.

    Returns:
        The contents of `log.csv`.
    """
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables
    from corejax.app.results import set_depth_unit
    from corejax.app.stages.log import log_stage, with_groups

    choices = with_groups(choices_for(["log"], options, forget)[0], groups, expert)
    tables = InputTables({"log": expert}, columns, hole)
    with writing(folder) as opened:
        set_depth_unit(opened, depth_unit)
        return _table_on_first(lambda: log_stage(opened, tables, choices).table())


def measurements(
    folder: PathLike,
    *,
    add: Sequence[PathLike] = (),
    remove: Sequence[str] = (),
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """List the curves that are shown beside the core, or add some: wireline, plugs or assays.

    The run keeps a copy of each file, and its report is written again.

    Args:
        folder: a run that has been through `ingest`.
        add: a LAS file, or a table with a depth (or a top and a bottom) and columns of numbers.
        remove: the name of a file that was added.
        hole: the hole that the files are about, if neither a column, their headers nor their names say.
        columns: which heading is meant, as in `columns={"depth": "Core depth"}`.

    Returns:
        A row for each curve of each hole.
    """
    from corejax.app.folder import writing
    from corejax.app.measuring import edit_measurements
    from corejax.app.stages.report import keeping_report

    files, names = ([given] if isinstance(given, str | Path) else given for given in (add, remove))
    with writing(folder) as opened, keeping_report(opened):
        return _table_on_first(lambda: edit_measurements(opened, files, list(map(str, names)), hole, columns))


def shares(
    folder: PathLike,
    intervals: PathLike,
    out: PathLike | None = None,
    *,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """Give each class's share of your own intervals, such as assay samples.

    Args:
        folder: a run that has been through `classify`.
        intervals: a table of hole,top_m,bottom_m, and any other columns.
        out: a CSV file to write the table to.
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"top": "From"}`.

    Returns:
        Your table as text, with "coverage" (the share of the interval that has a picture) and a column for each class.
    """
    from corejax.app.folder import Run
    from corejax.app.measuring import shares_table
    from corejax.app.result_files import write_result

    opened = Run(folder)
    table = shares_table(opened, Path(intervals), hole, columns)
    if out:
        hosts.on_first(lambda: write_result(opened, Path(out), table))
    return table


def report(folder: PathLike) -> Path:
    """Write one page that shows it all.

    Args:
        folder: a run that has been through `classify`. Its log is brought up to date first.

    Returns:
        The page's path.
    """
    from corejax.app.folder import writing
    from corejax.app.stages.report import report_stage

    with writing(folder) as opened:
        return report_stage(opened)


def label(
    folder: PathLike,
    labels: PathLike | None = None,
    *,
    port: int = 0,
    browser: bool = True,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> None:
    """Label patches in the browser, until interrupted.

    Args:
        folder: a run that has been through `pretrain`, or a folder of `predict`. Labels are saved as they are made.
        labels: a table to add to the run's labels first.
        port: on 127.0.0.1; 0 takes a free one.
        browser: open the page, or only print its address.
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"label": "Principal lithology"}`.
    """
    from corejax.app.labelling.serving import serving
    from corejax.app.local_server import serve_until_interrupted

    with serving(folder, labels, port, hole, columns) as address:
        then = f"Stop with Ctrl-C, and then run `corejax classify {folder}` and `corejax report {folder}`"
        serve_until_interrupted(address, browser, f"label: open that address. {then}")


def labels(
    folder: PathLike,
    *,
    add: PathLike | None = None,
    undo: int | None = None,
    restore: int | None = None,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """List the changes to a run's labels, add a table to them, or go back.

    Args:
        folder: a run that has been through `ingest`.
        add: a table to add to the run's labels.
        undo: cancel the change of this number, and keep the later ones.
        restore: go back to the labels as they were just after the change of this number.
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"label": "Principal lithology"}`.

    Returns:
        A row for each change, oldest first. Going back is a change too, and can be undone.
    """
    from corejax.app.current_labels import edit_history
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables

    tables = InputTables({"classify": add}, columns, hole)
    with writing(folder) as opened:
        return _table_on_first(lambda: edit_history(opened, tables, undo, restore))


def suggest(
    folder: PathLike,
    labels: PathLike | None = None,
    out: PathLike | None = None,
    *,
    count: int = 30,
    like: int | None = None,
    seed: int = 0,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """List the patches to label next.

    Args:
        folder: a run that has been through `pretrain`.
        labels: the labels so far (default: the run's own).
        out: a new CSV file to write the table to.
        count: how many patches.
        like: list the patches that look most like this one, by its number in the patch column.
        seed: another seed gives other suggestions.
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"label": "Principal lithology"}`.

    Returns:
        A table of labels whose "label" is still to be filled in.
    """
    from corejax.app.folder import reading_or_writing
    from corejax.app.input_tables import InputTables
    from corejax.app.stages.embed import embed
    from corejax.app.suggesting import suggestion_table, write_suggestions

    tables = InputTables({"classify": labels}, columns, hole)
    with reading_or_writing(folder) as opened:
        embed(opened)
    table = _table_on_first(lambda: suggestion_table(opened, tables, count, like, seed))
    if out:
        hosts.on_first(lambda: write_suggestions(Path(out), table))
    return table


def predict(
    folder: PathLike, sections: PathLike, out: PathLike, *, columns: ColumnChoices = None, arch: "Module | None" = None
) -> Path:
    """Apply a trained run to new sections, and write their predictions, log and report.

    Args:
        folder: a run that has been through `classify` or `finetune`. It is only read.
        sections: the new sections' table. They are cut into patches of the run's size.
        out: the folder to write.
        columns: which heading is meant, as in `columns={"top": "Top Depth [m]"}`.
        arch: the run's encoder, if it is your own.

    Returns:
        The report's path.
    """
    from corejax.app.folder import Run
    from corejax.app.input_tables import InputTables
    from corejax.app.stages.predict import predict_stage

    return predict_stage(Run(folder), out, InputTables({"ingest": sections}, columns), arch)


def encoders(
    folder: PathLike,
    labels: PathLike | None = None,
    out: PathLike | None = None,
    *,
    hole: str | None = None,
    columns: ColumnChoices = None,
) -> "pd.DataFrame":
    """List a run's encoders, with their options and their scores on the same labels.

    Args:
        folder: a run that has been through `pretrain`.
        labels: the labels to score with (default: the run's own).
        out: a CSV file to write the table to.
        hole: the hole that the table is about, if it has no hole column.
        columns: which heading is meant, as in `columns={"label": "Principal lithology"}`.

    Returns:
        A row for each encoder, the best first.
    """
    from corejax.app.comparing import encoder_table
    from corejax.app.folder import writing
    from corejax.app.input_tables import InputTables
    from corejax.app.result_files import write_result

    with writing(folder) as opened:
        table = encoder_table(opened, InputTables({"classify": labels}, columns, hole))
    if out:
        hosts.on_first(lambda: write_result(opened, Path(out), table))
    return table


def export(folder: PathLike, out: PathLike, *, finetuned: bool = False) -> Path:
    """Write a run's ResNet for torchvision and timm.

    Args:
        folder: a run on core or on thin sections.
        out: a .safetensors file.
        finetuned: write the fine-tuned network's encoder, in place of the pretrained one.

    Returns:
        The file's path.
    """
    from corejax.app.exporting import export_encoder
    from corejax.app.folder import Run

    hosts.on_first(lambda: export_encoder(Run(folder, kind=None), Path(out), finetuned))
    return Path(out)
