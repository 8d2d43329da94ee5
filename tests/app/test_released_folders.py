"""Run folders that commit dee3e57 wrote, in format 1, open whole."""

import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corejax
from corejax.app.folder import Run
from corejax.app.label_record import LabelRecord
from tests.samples import ROOT, TINY, noise, python, snapshot

pytestmark = pytest.mark.slow

PAPER = {"recipe": "paper", "init": "random", "input_px": 16, "batch_size": 4, "accumulate": 2, "epochs": 2}
BUILD = f"""
import json, shutil, sys, urllib.request
from pathlib import Path
import numpy as np
import corejax
from corejax.training import loop
from corejax.workflows.labelling import serving

out, tiny, paper = Path(sys.argv[1]), {TINY}, {PAPER}
hole = corejax.generate_hole(out / "hole", length_m=1.2, px_per_mm=1.6, labels_per_class=40)
corejax.run(hole.sections, hole.labels, out / "core", **tiny)
with serving(out / "core") as address:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
    changes = {{"class": {{"name": "grès"}}, "label": {{"patches": list(range(0, 2400, 97)), "label": "grès"}}}}
    for path, change in changes.items():
        body, headers = json.dumps(change).encode(), {{"Content-Type": "application/json"}}
        opener.open(urllib.request.Request(address + path, body, headers))
groups = {{"altered": ["alteration zone"], "fresh": ["gabbro", "olivine gabbro"]}}
corejax.run(hole.sections, None, out / "core", expert=hole.expert, groups=groups, bin_mm=50, context=False)
np.save(out / "embeddings.npy", corejax.embeddings(out / "core"))
corejax.predict(out / "core", hole.sections, out / "predicted")
corejax.finetune(shutil.copytree(out / "core", out / "finetuned"), steps=4, batch_size=8)
corejax.petro.train(out / "photos", out / "paper", **paper)
corejax.petro.train(out / "photos", out / "features", method="features", arch="resnet18", init="random", input_px=16)
for name in ("paper", "features"):
    corejax.petro.predict(out / name, out / "photos", out / f"{{name}}.csv")

def stop_at_step_4(*arguments, real=loop.train_step):
    if arguments[2].step == 3:
        raise KeyboardInterrupt
    return real(*arguments)

loop.CHECKPOINT_EVERY_S, loop.train_step = 0, stop_at_step_4
corejax.ingest(hole.sections, out / "interrupted")
try:
    corejax.pretrain(out / "interrupted", **tiny)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", "dee3e57", "corejax"], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip("needs a clone with its history")
    source, out = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(source, filter="data")
    for i in range(20):
        (out / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(40, 50, i) // (1 + i % 2)).save(out / "photos" / "ab"[i % 2] / f"{i}.png")
    done = python("-c", BUILD, out, cwd=source)
    assert not done.returncode, done.stderr
    assert json.loads((out / "core" / "run.json").read_text())["corejax_format"] == 1
    return out


def copy_of(released, name, tmp_path):
    return shutil.copytree(released / name, tmp_path / name)


def test_a_core_run_keeps_its_results_labels_and_options(released, tmp_path, capsys):
    run, before = copy_of(released, "core", tmp_path), snapshot(released / "core")
    assert "Against the expert" in corejax.report(run).read_text()
    np.testing.assert_array_equal(corejax.embeddings(run), np.load(released / "embeddings.npy"))
    assert all((run / name).read_bytes() == before[name] for name in ("labels.csv", "predictions.csv", "log.csv"))
    ours, theirs = (
        json.loads((folder / "groups.json").read_text())["correlations"] for folder in (run, released / "core")
    )
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs), atol=1e-6)
    labels = LabelRecord(Run(run)).by_patch()
    assert set(labels.loc[np.arange(0, 2400, 97)]) == {"grès"} and len(labels) == len(pd.read_csv(run / "labels.csv"))
    rows = pd.read_csv(released / "hole" / "sections.csv").eval("top_m = top_m + 0.1\nbottom_m = bottom_m + 0.1")
    rows.assign(image=[released / "hole" / name for name in rows.image]).to_csv(tmp_path / "deeper.csv", index=False)
    capsys.readouterr()
    corejax.run(tmp_path / "deeper.csv", None, run)
    assert "steps in" not in capsys.readouterr().err and LabelRecord(Run(run)).by_patch().equals(labels)
    assert json.loads((run / "metrics.json").read_text())["settings"]["classify"]["context"] is False
    assert len(pd.read_csv(run / "groups.csv")["altered expert"]) == 24


def test_predicting_only_reads_a_core_run(released, tmp_path):
    before, again = snapshot(released / "core"), copy_of(released, "predicted", tmp_path)
    for out in (tmp_path / "new", again):
        corejax.predict(released / "core", released / "hole" / "sections.csv", out)
        assert (
            pd.read_csv(out / "predictions.csv").label == pd.read_csv(released / "core" / "predictions.csv").label
        ).mean() > 0.7
        assert list(pd.read_csv(out / "groups.csv")) == list(pd.read_csv(released / "predicted" / "groups.csv"))
    corejax.export(released / "core", tmp_path / "e.safetensors")
    assert snapshot(released / "core") == before


def test_a_finetuned_run_stands(released, tmp_path, capsys):
    run = copy_of(released, "finetuned", tmp_path)
    corejax.classify(run), corejax.finetune(run, steps=4, batch_size=8)
    assert "finetune: up to date" in capsys.readouterr().err and "Fine-tuning" in corejax.report(run).read_text()
    corejax.predict(run, released / "hole" / "sections.csv", tmp_path / "new")
    assert np.equal(*(pd.read_csv(f / "predictions.csv").label for f in (run, tmp_path / "new"))).mean() > 0.99


def test_an_interrupted_training_resumes(released, tmp_path, capsys):
    run = copy_of(released, "interrupted", tmp_path)
    corejax.pretrain(run)
    assert "resuming at step 3" in capsys.readouterr().err
    ours, theirs = (corejax.load_encoder(folder).history for folder in (run, released / "core"))
    assert ours[:3] == theirs[:3] and ours[3]["loss"] == pytest.approx(theirs[3]["loss"], rel=1e-3)


@pytest.mark.parametrize("name", ["paper", "features"])
def test_a_thin_section_run_is_up_to_date_and_predicts_the_same(released, tmp_path, capsys, name):
    run = copy_of(released, name, tmp_path)
    assert corejax.petro.train(released / "photos", run) == json.loads((released / name / "metrics.json").read_text())
    assert "up to date" in capsys.readouterr().err
    corejax.petro.predict(run, released / "photos", tmp_path / "p.csv")
    assert list(pd.read_csv(tmp_path / "p.csv").label) == list(pd.read_csv(released / f"{name}.csv").label)
