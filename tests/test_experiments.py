import functools

import numpy as np
import pandas as pd
import pytest

import corejax
from corejax import CorejaxError
from corejax.data import Blocks
from corejax.io import read_json
from corejax.settings import PetroSettings
from experiments import (
    ablation,
    alteration_log,
    fine_tuning,
    label_efficiency,
    next_hole,
    photo_default,
    suggested_labels,
    transfer_learning,
)
from experiments.core_study import Study
from experiments.results import remembered
from tests.petro.test_petro import FEATURES, PHOTOS, laid_out
from tests.samples import TINY


def study_of(script, out, *arguments):
    common = ["--out", str(out), "--length-m", "2", "--patch-px", "16", "--draws", "1"]
    return Study(script.parser().parse_args([*common, *arguments]))


def test_a_result_is_computed_once(tmp_path):
    calls = []
    assert [remembered(tmp_path, key, lambda _: calls.append(1) or len(calls)) for key in "aab"] == [1, 1, 2]


@pytest.mark.slow
def test_the_papers_experiments_hold_out_blocks_and_run_with_the_papers_settings(tmp_path):
    full = study_of(label_efficiency, tmp_path, "--paper")
    pretraining, training = full.result_key("GeoCLR", 30, 0, finetune=True)[-2:]
    assert [pretraining[name] for name in ("input_px", "batch_size", "epochs", "init")] == [224, 256, 200, "random"]
    assert [training[name] for name in ("input_px", "batch_size", "epochs", "learning_rate")] == [224, 128, 200, 1e-5]
    clear, scored = full.split(0)
    depth_m = full.store.layout.table.depth_m.to_numpy()
    assert abs(depth_m[clear, None] - depth_m[scored.patch_ids]).min() >= 0.049
    shrunk = ["--paper", "--steps", "3", "--input-px", "16", "--batch-size", "8", "--per-class", "30"]
    label_efficiency.experiment(study_of(label_efficiency, tmp_path, *shrunk, "--methods", "GeoCLR", "LGA"))
    assert pd.read_csv(tmp_path / "label_efficiency.csv")[["GeoCLR", "LGA"]].min(axis=None) > 2 / 12
    fine_tuning.experiment(study_of(fine_tuning, tmp_path, *shrunk, "--methods", "GeoCLR"))
    assert pd.read_csv(tmp_path / "fine_tuning.csv").svm.item() > 2 / 12
    alteration_log.experiment(study_of(alteration_log, tmp_path, *shrunk))
    assert list(pd.read_csv(tmp_path / "alteration_log.csv").n[:2]) == [200, 2]


@pytest.mark.slow
def test_the_thin_section_experiment_runs_the_papers_recipe_on_both_splits(tmp_path):
    arguments = [str(laid_out(tmp_path / "set", PHOTOS)), "--out", str(tmp_path / "out"), "--paper", "--input-px", "16"]
    small = ["--archs", "resnet18", "--starts", "random", "--epochs", "1", "--batch-sizes", "4"]
    transfer_learning.experiment(transfer_learning.parser().parse_args([*arguments, *small]))
    runs = pd.read_csv(tmp_path / "out" / "transfer_learning.csv")
    held_out = [read_json(tmp_path / "out" / run / "metrics.json")["split"]["held_out"] for run in runs.run]
    assert held_out == ["whole groups", "the given test set"]
    assert corejax.load_encoder(tmp_path / "out" / runs.run[0]).network.head == (1000, 2)


@pytest.mark.slow
def test_the_thin_section_default_tells_dark_photographs_from_light_on_both_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(photo_default, "PetroSettings", lambda arch: PetroSettings(**FEATURES, colour_balance=False))
    arguments = [str(laid_out(tmp_path / "set", PHOTOS)), "--out", str(tmp_path / "out"), "--seeds", "2"]
    photo_default.experiment(photo_default.parser().parse_args(arguments))
    scores = pd.read_csv(tmp_path / "out" / "photo_default.csv", index_col=["Held out", "seed"])
    assert scores.shape == (4, 3) and (scores == 1).all(axis=None)
    tested = pd.read_csv(tmp_path / "out" / "split-1.csv").query("split == 'test'")
    assert tested.label.value_counts().to_dict() == {"mud": 2, "silt": 2}


@pytest.mark.slow
def test_each_hole_is_predicted_from_the_other_and_labelled_outside_its_scored_blocks(tmp_path, monkeypatch):
    hole = corejax.generate_hole(tmp_path / "hole", length_m=2, px_per_mm=1.6)
    for path, depth in [(hole.sections, "top_m"), (hole.truth, "depth_m")]:
        rows = pd.read_csv(path)
        rows.assign(hole=rows[depth].lt(1).map({True: "upper", False: "lower"})).to_csv(path, index=False)
    monkeypatch.setattr(corejax, "run", functools.partial(corejax.run, **TINY))
    study = study_of(next_hole, tmp_path / "out", "--sections", str(hole.sections), "--labels", str(hole.truth))
    next_hole.experiment(study)
    scores = pd.read_csv(study.out / "next_hole.csv", index_col=["hole", "draw"])
    assert scores.shape == (2, 3) and scores.min(axis=None) > 0
    for i, name in enumerate(scores.index.unique("hole")):
        folder = study.out / f"next-{i}"
        assert name not in set(corejax.load_store(folder / "others").layout.holes)
        layout, answers = corejax.load_store(folder / "hole").layout, pd.read_csv(folder / "answers-0.csv")
        blocks = Blocks.cut(layout, study.blocks.block_m, offset=np.random.default_rng(0).random())
        scored_m = layout.table.depth_m[blocks.ids % 2 == 1].to_numpy()
        assert len(answers) == 20 and abs(answers.depth_m.to_numpy()[:, None] - scored_m).min() > 0.02


def test_the_ablation_and_the_suggestions(tmp_path, monkeypatch):
    real = corejax.pretrain
    monkeypatch.setattr(corejax, "pretrain", lambda folder, forget: real(folder, **TINY))
    ablation.experiment(study_of(ablation, tmp_path, "--rows", "Default", "No images*", "--per-class", "30"))
    default, _, depth_alone, _ = pd.read_csv(tmp_path / "ablation.csv").macro_f1
    assert default > depth_alone
    monkeypatch.setattr(suggested_labels, "_REPORTED", [15, 90])
    suggested_labels.experiment(study_of(suggested_labels, tmp_path))
    f1 = pd.read_csv(tmp_path / "suggested_labels.csv", index_col="labels")
    assert list(f1.index) == [15, 90] and f1.loc[90, ["Suggested", "Random"]].min() > 2 / 12


def test_bad_sweeps_fail_before_training(tmp_path):
    with pytest.raises(CorejaxError, match="learning_rate"):
        transfer_learning.experiment(
            transfer_learning.parser().parse_args(["photos", "--out", str(tmp_path), "--learning-rates", "1e-3", "0"])
        )
    assert not any(tmp_path.iterdir())
