"""Several devices and several processes, on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corejax
from corejax.app.cli import main
from corejax.training.trained import Trained
from tests.samples import TINY, flags, noise, python

# Gloo, which carries the CPU's collectives, would listen on the address that the host's name has.
ON_LOOPBACK = """
import functools, sys
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
import corejax, corejax.app.cli
"""
pytestmark = pytest.mark.slow
GENTLY = TINY | {"learning_rate": 1e-4}  # so that rounding does not grow from step to step


def on_two_hosts(code, *arguments):
    """Run the code in two processes, each with the options that join them at the end of its arguments."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2, "--process-id"
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda i: python("-c", ON_LOOPBACK + code, *arguments, *joining, i, timeout=200), (0, 1)))


@pytest.fixture(scope="module")
def alone(hole, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    corejax.run(hole.sections, hole.labels, folder, **GENTLY)
    return folder


def assert_same_training(folder, expected):
    ours, theirs = (Trained.load(next(run.glob("encoders/*/weights"))) for run in (folder, expected))
    np.testing.assert_allclose(*([row["loss"] for row in t.history] for t in (ours, theirs)), rtol=5e-3)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3, rtol=1e-2), ours.variables, theirs.variables)
    embeddings, wanted = (corejax.embeddings(run).astype(float) for run in (folder, expected))
    assert np.linalg.norm(embeddings - wanted) < 0.005 * np.linalg.norm(wanted)


def test_two_processes_agree_with_one(hole, alone, tmp_path):
    first, second = on_two_hosts(
        "corejax.app.cli.main()", "run", hole.sections, "--labels", hole.labels, "--out", tmp_path, *flags(GENTLY)
    )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "geoclr: 6 steps" in first.stderr and "geoclr" not in second.stderr
    assert_same_training(tmp_path, alone)
    ours, theirs = (pd.read_csv(run / "predictions.csv").label for run in (tmp_path, alone))
    assert (ours == theirs).mean() > 0.97


SIGTERM_TO_THE_SECOND = """
import signal
from corejax.training import history
end_row = history.TrainingLog.end_row
def end_row_and_signal(log, step, scores):
    if step == 2 and sys.argv[-1] == "1":
        signal.raise_signal(signal.SIGTERM)
    return end_row(log, step, scores)
history.TrainingLog.end_row = end_row_and_signal
corejax.app.cli.main()
"""


def test_sigterm_to_one_host_stops_both_and_four_devices_go_on(hole, alone, tmp_path):
    corejax.ingest(hole.sections, tmp_path)
    for process in on_two_hosts(SIGTERM_TO_THE_SECOND, "pretrain", tmp_path, *flags(GENTLY)):
        assert process.returncode == 143, process.stderr
    resumed = python("-m", "corejax", "pretrain", tmp_path, *flags(GENTLY), devices=4)
    assert "resuming at step 4" in resumed.stderr and not resumed.returncode
    assert_same_training(tmp_path, alone)


IN_PYTHON = """
from pathlib import Path
folder, (address, _, _, _, process_id) = Path(sys.argv[1]), sys.argv[-5:]
import jax
manual = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
jax.distributed.initialize(address, 2, int(process_id), **manual)
try:
    corejax.pretrain(folder / "nowhere")
except corejax.CorejaxError as error:
    print("told:", "not a corejax run" in str(error))
corejax.petro.train(folder / "photos", folder / "petro", init="random", input_px=16, epochs=2, batch_size=4)
print("told:", len(corejax.petro.predict(folder / "petro", folder / "photos")))
"""


def test_every_process_gets_the_result_or_the_error(tmp_path):
    for i in range(20):
        (tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(40, 50, i)).save(tmp_path / "photos" / "ab"[i % 2] / f"{i}.png")
    for process in on_two_hosts(IN_PYTHON, tmp_path):
        told = [line for line in process.stdout.splitlines() if line.startswith("told:")]
        assert told == ["told: True", "told: 20"], process.stderr


@pytest.mark.parametrize("options", ["--processes 2", "--coordinator localhost --processes 2 --process-id 0"])
def test_half_an_address_is_refused(options):
    with pytest.raises(SystemExit, match="give --coordinator HOST:PORT"):
        main(["pretrain", "run", *options.split()])


def test_a_repeated_command_compiles_nothing(hole, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    cached = []
    for seed, name in enumerate(("first", "second")):
        corejax.ingest(hole.sections, tmp_path / name)
        assert not python("-m", "corejax", "pretrain", tmp_path / name, *flags(GENTLY), "--seed", seed).returncode
        cached.append({file.name for file in (tmp_path / "corejax").glob("*-cache")})
    assert cached[0] == cached[1] and {"jit_train_steps", "jit_forward"} <= {name.split("-")[0] for name in cached[0]}


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_process_ends_both(hole, tmp_path, failing):
    corejax.ingest(hole.sections, tmp_path)
    code = f"""
from corejax.training import loop
if sys.argv[-1] == "{failing}":
    loop.train_steps = lambda *_: 1 / 0
corejax.app.cli.main()
"""
    done = on_two_hosts(code, "pretrain", tmp_path, *flags(GENTLY))
    assert all(process.returncode for process in done) and "ZeroDivisionError" in done[failing].stderr


def test_a_host_that_cannot_see_the_store_is_named(hole, tmp_path):
    corejax.ingest(hole.sections, tmp_path / "0" / "run")
    (tmp_path / "1").mkdir()
    code = f"import os; os.chdir({str(tmp_path)!r} + '/' + sys.argv[-1]); corejax.app.cli.main()"
    for process in on_two_hosts(code, "pretrain", "run", *flags(GENTLY)):
        assert process.returncode == 1 and "error: process 1 does not see the same patches" in process.stderr


EVERY_COMMAND = """
import hashlib, os, jax, numpy as np
run, sections, labels, address, process_id = *sys.argv[1:4], sys.argv[-5], int(sys.argv[-1])
manual = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
jax.distributed.initialize(address, 2, process_id, **manual)
def note_writes(event, arguments):
    opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (opens_to_write or event in ("os.mkdir", "os.rename", "os.remove")) and str(arguments[0]).startswith(run):
        written.append(arguments[0])
written = []
sys.addaudithook(note_writes)
corejax.run(sections, labels, run, init="random", steps=6, batch_size=8, input_px=16)
tables = [corejax.log(run, bin_mm=50), corejax.suggest(run), corejax.encoders(run)]
results = [corejax.finetune(run, steps=4, batch_size=8), corejax.predict(run, sections, run + "-new")]
print("told:", hashlib.sha256(repr([results, [table.to_csv() for table in tables]]).encode()).hexdigest())

class Counted:
    shape, read = (4096, 16, 16, 3), 0
    __len__ = lambda self: 4096
    def __getitem__(self, rows):
        self.read += rows.stop - rows.start
        return np.zeros((rows.stop - rows.start, 16, 16, 3), np.uint8)
corejax.load_encoder(run).embed(images := Counted())
print("told:", bool(written), images.read)
"""


def test_both_run_every_command_each_reads_its_share_and_only_the_first_writes(hole, tmp_path):
    done = on_two_hosts(EVERY_COMMAND, tmp_path / "run", hole.sections, hole.labels)
    first, second = ([line for line in process.stdout.splitlines() if line.startswith("told:")] for process in done)
    assert first[1:] == ["told: True 2048"] and second == [first[0], "told: False 2048"], (
        done[0].stderr + done[1].stderr
    )
