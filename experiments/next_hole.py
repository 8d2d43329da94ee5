"""Each hole from the others' labels: with none of its own, and with a few.

    python -m experiments.next_hole --sections S --labels L

A run on the other holes, pretraining included, predicts the hole. Every other block of it is held out and scored. In
the rest, the known labels answer the first suggestions in place of a person, and `corejax classify` takes them in.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import corejax
from corejax.classifier import PatchFeatures, macro_f1, quick_model, suggest_patches
from corejax.core import match_labels
from corejax.data import Blocks, Labels
from corejax.io import write_table
from experiments import core_study
from experiments.core_study import Study
from experiments.results import mean_and_sd, write_markdown


def _predicted(study: Study, hole: str, folder: Path) -> Path:
    """The hole's folder of predictions, from a run on all the others."""
    rows = pd.read_csv(study.sections, dtype=str)
    rows["image"] = [str((study.sections.parent / name).resolve()) for name in rows.image]
    tables = {
        "others.csv": rows[rows.hole != hole],
        "hole.csv": rows[rows.hole == hole],
        "labels.csv": study.whole_rows[study.whole_rows.hole != hole],
    }
    for name, table in tables.items():
        write_table(folder / name, table)
    corejax.run(folder / "others.csv", folder / "labels.csv", folder / "others", **study.store.settings.values())
    shutil.rmtree(folder / "hole", ignore_errors=True)  # with the labels of an earlier try
    return corejax.predict(folder / "others", folder / "hole.csv", folder / "hole").parent


def _classes(run: Path, truth: Labels) -> np.ndarray:
    return pd.Index(truth.classes).get_indexer(pd.read_csv(run / "predictions.csv", dtype={"label": str}).label)


def _results(study: Study, hole: str, folder: Path) -> list[dict[str, object]]:
    run = _predicted(study, hole, folder)
    layout, count, results = corejax.load_store(run).layout, study.args.count, []
    truth = match_labels(study.label_rows, layout, least_classes=1)
    features, unaided = PatchFeatures.of_embeddings(corejax.embeddings(run), layout), _classes(run, truth)
    for draw in range(study.args.draws):
        blocks = Blocks.cut(layout, study.blocks.block_m, offset=np.random.default_rng(draw).random())
        held_out = (blocks.ids + draw) % 2 == 1
        offered = truth.patch_ids[blocks.clear_of(blocks.ids[held_out], truth.patch_ids)]
        chosen = suggest_patches(features, np.empty(0, int), None, count, draw, offered)
        known, scored = truth.subset(np.isin(truth.patch_ids, chosen)), truth.subset(held_out[truth.patch_ids])
        points = layout.table.iloc[known.patch_ids].assign(label=np.array(known.classes)[known.class_ids])
        write_table(folder / f"answers-{draw}.csv", points)
        corejax.classify(run, folder / f"answers-{draw}.csv")
        alone = quick_model(features, known)
        predicted = {
            "No new label": unaided,
            f"{count} new labels alone": alone.predict(features)[0] if alone else 0 * unaided + known.class_ids[0],
            f"{count} new labels, and the other holes'": _classes(run, truth),
        }
        scores = {name: macro_f1(scored.class_ids, ids[scored.patch_ids]) for name, ids in predicted.items()}
        results.append({"hole": hole, "draw": draw, **scores})
    return results


def experiment(study: Study) -> None:
    """Write next_hole.csv and .md."""
    if len(holes := study.store.layout.holes.unique()) < 2:
        raise corejax.CorejaxError("give --sections and --labels of two holes or more")
    rows = [row for i, hole in enumerate(holes) for row in _results(study, hole, study.out / f"next-{i}")]
    results = pd.DataFrame(rows).set_index(["hole", "draw"])
    results.round(4).to_csv(study.out / "next_hole.csv")
    table = results.groupby("hole", sort=False).agg(mean_and_sd)
    table.loc["Mean"] = results.groupby("draw").mean().agg(mean_and_sd)
    caption = f"**Macro F1 on the new hole, mean ± SD over {study.args.draws} draws.**"
    write_markdown(study.out / "next_hole.md", {caption: table.rename_axis("New hole")})


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__, of_the_paper=False)
    options.add_argument("--count", type=int, default=20, help="labels in the new hole")
    options.set_defaults(draws=12, out=Path("runs/next-hole"))
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
