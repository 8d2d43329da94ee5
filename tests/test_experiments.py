import pandas as pd
import pytest

import corejax
from corejax import CorejaxError
from experiments import ablation, alteration_log, label_efficiency, suggested_labels, transfer_learning
from experiments.core_study import Study
from experiments.results import remembered
from tests.samples import TINY


def study_of(script, out, *arguments):
    common = ["--out", str(out), "--length-m", "2", "--patch-px", "16", "--draws", "1"]
    return Study(script.parser().parse_args([*common, *arguments]))


def test_a_result_is_computed_once(tmp_path):
    calls = []
    assert [remembered(tmp_path, key, lambda _: calls.append(1) or len(calls)) for key in "aab"] == [1, 1, 2]


@pytest.mark.slow
def test_the_papers_experiments_hold_out_blocks_and_write_their_results(tmp_path, monkeypatch):
    monkeypatch.setattr(Study, "_pretraining", lambda *_: TINY)
    study = study_of(label_efficiency, tmp_path)
    clear, scored = study.split(0)
    depth_m = study.store.layout.table.depth_m.to_numpy()
    assert abs(depth_m[clear, None] - depth_m[scored.patch_ids]).min() >= 0.049
    assert study.metrics("GeoCLR", 30, 0)["macro_f1"] > 0.3
    alteration_log.experiment(study_of(alteration_log, tmp_path))
    assert list(pd.read_csv(tmp_path / "alteration_log.csv").n[:2]) == [200, 2]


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
