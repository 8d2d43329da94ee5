"""`predict` on core that the run has not seen."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corejax
from corejax.app.folder import Run
from corejax.app.label_record import LabelRecord
from corejax.errors import CorejaxError
from tests.samples import TINY


def copy_of(hole, folder, alter=lambda pixels: pixels, /, **columns):
    folder.mkdir()
    rows = pd.read_csv(hole.sections)
    for name in rows.image:
        pixels = alter(np.asarray(Image.open(hole.sections.parent / name), float))
        Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(folder / name.replace("jpg", "png"))
    rows.assign(image=rows.image.str.replace("jpg", "png"), **columns).to_csv(folder / "s.csv", index=False)
    return folder / "s.csv"


def predicted(run, sections):
    corejax.predict(run, sections, sections.parent / "out")
    return pd.read_csv(sections.parent / "out" / "predictions.csv")


def test_a_holes_name_and_depths_change_nothing(finished, hole, tmp_path):
    same, other = (
        predicted(finished, copy_of(hole, tmp_path / name, hole=name, top_m=top_m, bottom_m=top_m + [1, 0.2]))
        for name, top_m in [("generated-1", np.array([0, 1])), ("B", np.array([120, 121]))]
    )
    assert list(same.label) == list(other.label)
    assert (same.label == pd.read_csv(finished / "predictions.csv").label).mean() > 0.85


@pytest.mark.parametrize("gain", [0.5, [1.2, 1, 0.7]], ids=["dimmer", "warmer"])
def test_the_classifier_follows_another_light(finished, hole, tmp_path, gain):
    truth = pd.read_csv(hole.truth).label
    found = predicted(finished, copy_of(hole, tmp_path / "new", lambda pixels: pixels * gain))
    accuracy = (found.label == truth).mean()
    assert accuracy > (pd.read_csv(finished / "predictions.csv").label == truth).mean() - 0.1
    assert found.confidence.mean() < accuracy + 0.1
    assert "The classifier was adapted" in (tmp_path / "new" / "out" / "report.html").read_text()


def test_core_that_stays_unlike_the_labelled_is_doubted_and_listed(finished, hole, tmp_path, capsys):
    found = predicted(finished, copy_of(hole, tmp_path / "new", lambda pixels: pixels * 5 % 256))
    assert found.confidence.mean() < (found.label == pd.read_csv(hole.truth).label).mean() + 0.1
    assert "% of the patches are unlike those near the labels" in capsys.readouterr().err
    for name in ("doubtful.csv", "unfamiliar.csv"):
        assert pd.read_csv(tmp_path / "new" / "out" / name).eval("bottom_m - top_m").sum() > 1


def test_a_predicted_hole_learns_from_its_own_labels_with_the_sources_behind_them(finished, hole, tmp_path):
    sections, out = copy_of(hole, tmp_path / "new", lambda pixels: pixels * 0.5, hole="B"), tmp_path / "new" / "out"
    truth, unaided = pd.read_csv(hole.truth).assign(hole="B"), predicted(finished, sections).label
    assert set(corejax.suggest(out, count=20).predicted) <= set(truth.label)
    assert corejax.classify(out)["scored_on_training_run"]  # with no label, the predictions stand
    common = truth.label.mode()[0]
    truth[truth.label == common].sample(5, random_state=0).to_csv(tmp_path / "few.csv", index=False)
    corejax.labels(out, add=tmp_path / "few.csv")
    with (record := LabelRecord(Run(out))).editing():
        record.name_class("packing", old="foam")
        record.delete_class("tape")
    metrics = corejax.classify(out)
    found = pd.read_csv(out / "predictions.csv").label
    assert metrics["labels"]["patches"] == 5 and set(metrics["classes"]) == {"packing", *truth.label} - {"foam", "tape"}
    assert (found.replace("packing", "foam") == truth.label).mean() > (unaided == truth.label).mean() - 0.08
    assert list(predicted(finished, sections).label) == list(found)  # predicting again keeps what was learned


def test_classes_that_the_trained_run_renames_stay_whole_in_the_next_hole(run, hole, tmp_path):
    sections, out = copy_of(hole, tmp_path / "new", lambda pixels: pixels, hole="B"), tmp_path / "new" / "out"
    predicted(run, sections)
    assert "The trained run's scores" in (out / "report.html").read_text()
    with (record := LabelRecord(Run(out))).editing():
        record.paint(np.arange(3), "crayon")
        record.name_class("packing", old="foam")
        record.delete_class("tape")
        before = set(record.state.classes)
    with (record := LabelRecord(Run(run))).editing():
        for old, new in {"crayon": "wax", "foam": "sponge", "tape": "sticker"}.items():
            record.name_class(new, old=old)
    corejax.classify(run)
    predicted(run, sections)
    assert set(corejax.classify(out)["classes"]) == before - {"crayon"} | {"wax"}
    assert list(LabelRecord(Run(out)).by_patch()) == ["wax"] * 3


def test_a_training_that_ends_with_equal_embeddings_fails(run):
    with pytest.raises(CorejaxError, match="embeddings|no longer finite"):
        corejax.pretrain(run, method="ae", init="random", steps=12, batch_size=8, learning_rate=50, input_px=16)
    assert corejax.load_encoder(run).network.arch == "resnet18"


@pytest.mark.slow
def test_t2s_sand_is_found_below_the_tray_that_labels_it(shared, tmp_path):
    corejax.run(shared / "t2" / "sections.csv", shared / "t2" / "labels.csv", tmp_path, patch_mm=20, **TINY)
    found = pd.read_csv(tmp_path / "predictions.csv")
    assert (found.label[found.depth_m.between(3692.2 * 0.3048, 3694.9 * 0.3048)] == "sand").mean() > 0.5
