import json
import re
import shutil

import filelock
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corejax
from corejax import CorejaxError
from corejax.app import cli
from corejax.classifier.classifier import Classifier
from tests.samples import TINY, noise, python, sections_table, snapshot

RESULTS = ["predictions.csv", "log.csv", "intervals.csv", "metrics.json", "generated-1.las", "report.html"]


def test_a_run_writes_every_result_and_beats_chance(finished, hole):
    predictions = pd.read_csv(finished / "predictions.csv")
    assert list(predictions) == ["hole", "section", "depth_m", "x_mm", "label", "confidence"]
    both = predictions.merge(pd.read_csv(hole.truth), on=["hole", "depth_m", "x_mm"])
    right = both.label_x == both.label_y
    assert len(both) == 2400 and right.mean() > 0.4 and both.confidence[right].mean() > both.confidence[~right].mean()
    np.testing.assert_allclose(pd.read_csv(finished / "log.csv").iloc[:, 3:].sum(axis=1), 1, atol=1e-6)
    assert all((finished / name).exists() for name in RESULTS)
    assert all(
        source.startswith("data:")
        for source in re.findall(r'(?:src|href)="([^"]*)', (finished / "report.html").read_text())
    )


def test_a_moved_run_is_up_to_date_and_names_no_path(run, finished, hole):
    before = snapshot(run)
    corejax.run(hole.sections, hole.labels, run, **TINY)
    assert snapshot(run) == before
    assert not [name for name, content in before.items() if str(finished.parent.parent).encode() in content]


def test_new_labels_redo_what_depends_on_them(run, hole, tmp_path):
    labels = pd.read_csv(hole.labels)
    labels.assign(label=np.where(labels.label.str.contains("gabbro"), "=SUM(A1)", "<b>x</b>")).to_csv(
        tmp_path / "l.csv", index=False
    )
    corejax.classify(run, tmp_path / "l.csv")
    assert [name for name in RESULTS if (run / name).exists()] == ["predictions.csv", "metrics.json"]
    page = corejax.report(run).read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x</b>" not in page
    assert list(pd.read_csv(run / "log.csv"))[3:] == ["<b>x</b>", "'=SUM(A1)"]


def test_other_settings_keep_the_earlier_encoder(run, hole, capsys):
    predictions = (run / "predictions.csv").read_bytes()
    corejax.pretrain(run, **TINY | {"seed": 1})
    assert not (run / "predictions.csv").exists()
    capsys.readouterr()
    corejax.run(hole.sections, None, run, **TINY)
    assert "steps in" not in capsys.readouterr().err and (run / "predictions.csv").read_bytes() == predictions


def test_added_sections_keep_the_encoder_and_the_labels(run, tmp_path, capsys):
    before = np.array(corejax.embeddings(run))
    deeper = corejax.generate_hole(tmp_path / "new", 0.2, 1.6, seed=1).sections
    pd.read_csv(deeper).assign(top_m=5, bottom_m=5.2).to_csv(deeper, index=False)
    corejax.run(deeper, None, run, append=True, **TINY)
    assert "ingest: 1 sections" in (said := capsys.readouterr().err) and "steps in" not in said
    assert len(pd.read_csv(run / "predictions.csv")) == 2800 and (corejax.embeddings(run)[:2400] == before).all()


@pytest.mark.parametrize(
    "options", [{"labels": "hole,top,bottom,label\nB,0,1,a\nB,1,2,b"}, {"groups": {"x": ["granite"]}}, {"epochs": -1}]
)
def test_bad_input_leaves_the_run_as_it_was(run, hole, tmp_path, options):
    before, options = snapshot(run), dict(options)
    (tmp_path / "l.csv").write_text(options.pop("labels", hole.labels.read_text()))
    with pytest.raises(CorejaxError):
        corejax.run(hole.sections, tmp_path / "l.csv", run, patch_mm=20, **TINY | options)
    assert snapshot(run) == before


def test_predict_gives_the_saved_classifiers_answer(finished, hole, tmp_path):
    assert "from another run" in corejax.predict(finished, hole.sections, tmp_path / "new").read_text()
    classifier = Classifier.load(finished / "classifier" / "model.npz")
    expected = classifier.predict(corejax.embeddings(finished), corejax.load_store(finished).layout)
    assert list(pd.read_csv(tmp_path / "new" / "predictions.csv").label) == list(expected.labels)
    with pytest.raises(CorejaxError, match="its own training"):
        corejax.predict(finished, hole.sections, finished)


@pytest.mark.slow
def test_finetuning_replaces_the_predictions_and_predict_uses_it(run, hole, tmp_path):
    metrics = corejax.finetune(run, steps=4, batch_size=8)
    assert json.loads((run / "metrics.json").read_text()) == metrics and 0 < metrics["svm_macro_f1"] < 1
    assert "Fine-tuning" in corejax.report(run).read_text()
    corejax.predict(run, hole.sections, tmp_path / "new")
    ours, again = (pd.read_csv(folder / "predictions.csv") for folder in (run, tmp_path / "new"))
    assert list(ours.label) == list(again.label)
    assert ours.confidence.mean() < (ours.label == pd.read_csv(hole.truth).label).mean() + 0.1
    assert corejax.finetune(run) == metrics and corejax.classify(run, redo=True)["model"] == "SVM"


@pytest.mark.slow
def test_supervised_training_learns_the_labels_and_not_the_svms_classes(run, hole, tmp_path):
    truth = pd.read_csv(hole.truth).assign(label=lambda table: np.where(table.label == "foam", "foam", "other"))
    truth.groupby("label").sample(24, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    corejax.classify(run, tmp_path / "labels.csv")
    seen, options = [], {"supervised": True, "init": "random", "input_px": 16, "batch_size": 8, "learning_rate": 1e-3}
    metrics = corejax.finetune(run, epochs=8, callback=seen.append, **options)
    assert metrics["model"] == "ResNet trained on the labels" and seen[-1].step == 8 * 48 // 8  # not 2,400 patches
    found = pd.read_csv(run / "predictions.csv")
    assert found.confidence.mean() == pytest.approx(np.mean(found.label == truth.label), abs=0.15)
    assert np.mean(found.label == truth.label) > 0.9


def test_metrics_record_the_settings_and_the_versions(finished):
    metrics = json.loads((finished / "metrics.json").read_text())
    assert TINY.items() <= metrics["settings"]["pretrain"].items() and metrics["settings"]["ingest"]["patch_px"] == 16
    assert metrics["settings"]["classify"]["context"] is True
    assert (metrics["versions"]["corejax"], metrics["versions"]["numpy"]) == (corejax.__version__, np.__version__)


@pytest.mark.slow
def test_encoders_are_listed_with_their_options_and_the_scores_that_classify_gives(run, finished, capsys):
    corejax.pretrain(run, **TINY | {"method": "simclr"})
    table = corejax.encoders(run).set_index("options")
    common = "--steps 6 --batch-size 8 --input-px 16"
    first, second = table.loc[f"{common} --init random"], table.loc[f"{common} --method simclr --init random"]
    assert (first.current, second.current, second.steps) == (False, True, 6) and table.macro_f1.is_monotonic_decreasing
    assert first.macro_f1 == round(json.loads((finished / "metrics.json").read_text())["macro_f1"], 4)
    assert second.macro_f1 == round(corejax.classify(run)["macro_f1"], 4) != first.macro_f1
    cli.main(["encoders", str(run)])
    assert second.encoder in capsys.readouterr().out


@pytest.mark.slow
def test_each_table_is_read_once(run, hole, tmp_path):
    (tmp_path / "labels.csv").write_text(hole.labels.read_text().replace("label\n", "Rock\n", 1))
    code = """
import collections, sys, corejax
opened = collections.Counter()
sys.addaudithook(lambda event, arguments: event == "open" and opened.update([str(arguments[0])]))
run, *tables = sys.argv[1:]
corejax.run(*tables[:2], run, expert=tables[2], groups={"altered": "alteration zone"}, columns={"label": "Rock"})
print([opened[table] for table in tables])
"""
    done = python("-c", code, run, hole.sections, tmp_path / "labels.csv", hole.expert)
    assert done.stdout == "[1, 1, 1]\n", done.stderr


def test_the_log_is_compared_with_an_expert(run, hole):
    cli.main(
        [
            "log",
            str(run),
            "--expert",
            str(hole.expert),
            "--group",
            "altered=Alteration zone",
            "--group",
            "fresh=gabbro,olivine gabbro",
        ]
    )
    result = json.loads((run / "groups.json").read_text())
    assert [(row["group"], row["n"]) for row in result["correlations"][:2]] == [("altered", 120), ("altered", 2)]
    table = pd.read_csv(run / "groups.csv")
    np.testing.assert_allclose(table["altered rescaled"], table["altered running mean"], atol=1e-7)  # all else is rock
    assert "Against the expert" in corejax.report(run).read_text()


def test_located_images_go_from_a_table_to_a_map(tmp_path):
    rows = [
        {"image": f"{x}-{y}.png", "x_m": 2 * x, "y_m": 2 * y, "label": "reef" if x % 4 else "sand"}
        for x in range(8)
        for y in range(8)
    ]
    for i, row in enumerate(rows):
        Image.fromarray(noise(16, 20, i) // 4 + (row["label"] == "sand") * np.uint8(150)).save(tmp_path / row["image"])
    pd.DataFrame(rows).to_csv(tmp_path / "survey.csv", index=False)
    pd.DataFrame(rows[::3]).to_csv(tmp_path / "labels.csv", index=False)
    assert (
        "<h2>Map" in corejax.run(tmp_path / "survey.csv", tmp_path / "labels.csv", tmp_path / "run", **TINY).read_text()
    )
    assert list(pd.read_csv(tmp_path / "run" / "predictions.csv").label) == [row["label"] for row in rows]


def test_a_second_command_is_refused(run):
    with filelock.FileLock(run / ".lock"), pytest.raises(CorejaxError, match="in use"):
        corejax.log(run)


def test_a_newer_format_and_a_path_out_of_the_folder_are_refused(run):
    manifest = (run / "run.json").read_text()
    (run / "run.json").write_text(manifest.replace('"corejax_format": 2', '"corejax_format": 99'))
    with pytest.raises(CorejaxError, match="format 99.*upgrade"):
        corejax.report(run)
    other = shutil.copy(run / "log.csv", run.parent / "mine.csv")
    (run / "run.json").write_text(manifest.replace("log.csv", "../mine.csv"))
    with pytest.raises(CorejaxError, match="outside the run"):
        corejax.log(run, bin_mm=20)
    assert other.exists()


@pytest.mark.slow
def test_a_mended_depth_keeps_the_encoder_and_other_core_is_refused(run, hole, tmp_path, capsys):
    rows = pd.read_csv(hole.sections)
    rows["image"] = [hole.sections.parent / name for name in rows.image]
    rows.assign(top_m=[0, 1.01], bottom_m=[1, 1.21]).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(CorejaxError, match="already, and differs"):
        corejax.ingest(tmp_path / "s.csv", run, append=True)
    corejax.run(tmp_path / "s.csv", None, run, **TINY)
    assert "steps in" not in capsys.readouterr().err and pd.read_csv(run / "predictions.csv").depth_m.max() == 1.205
    corejax.run(tmp_path / "s.csv", None, run, retrain=True)
    assert "geoclr: 6 steps" in capsys.readouterr().err
    with pytest.raises(CorejaxError, match="trained on other sections"):
        corejax.ingest(sections_table(tmp_path / "other", {}), run)


def test_a_finetuning_that_fails_to_write_leaves_the_earlier_results(run, monkeypatch):
    before = {name: (run / name).read_bytes() for name in RESULTS}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(np, "savez", lambda *_, **__: 1 / 0)
        corejax.finetune(run, steps=4, batch_size=8)
    corejax.report(run)
    assert {name: (run / name).read_bytes() for name in RESULTS} == before
