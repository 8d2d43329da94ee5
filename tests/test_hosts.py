"""Several devices and several processes, on loopback."""

import io
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corejax
from corejax import messages
from corejax.cli import main
from corejax.training.trained import Trained
from tests.samples import TINY, noise, python

# Gloo, which carries the CPU's collectives, would listen on the address that the host's name has.
ON_LOOPBACK = """
import functools, sys
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
import corejax, corejax.cli
"""
GENTLY = TINY | {"learning_rate": 1e-4}  # so that rounding does not grow from step to step
FLAGS = [word for name, value in GENTLY.items() for word in (corejax.settings.flag(name), value)]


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
        "corejax.cli.main()", "run", hole.sections, "--labels", hole.labels, "--out", tmp_path, *FLAGS
    )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "geoclr: 6 steps" in first.stderr and "geoclr" not in second.stderr
    assert_same_training(tmp_path, alone)
    ours, theirs = (pd.read_csv(run / "predictions.csv").label for run in (tmp_path, alone))
    assert (ours == theirs).mean() > 0.97


STOP_AT_STEP_4 = """
from corejax.training import loop, resuming
resuming.EVERY_S, loop._fault = 0, lambda row: "as asked" if row["step"] == 4 else None
corejax.cli.main()
"""


def test_a_checkpoint_moves_from_two_hosts_to_four_devices(hole, alone, tmp_path):
    corejax.ingest(hole.sections, tmp_path)
    for process in on_two_hosts(STOP_AT_STEP_4, "pretrain", tmp_path, *FLAGS):
        assert process.returncode == 1 and "error: training stopped at step 4: as asked" in process.stderr
    resumed = python("-m", "corejax", "pretrain", tmp_path, *FLAGS, devices=4)
    assert "resuming at step 3" in resumed.stderr and not resumed.returncode
    assert_same_training(tmp_path, alone)


IN_PYTHON = """
from pathlib import Path
folder, (address, _, _, _, process_id) = Path(sys.argv[1]), sys.argv[-5:]
corejax.hosts.connect(address, 2, int(process_id))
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


def test_a_mapped_array_travels_as_its_place_in_its_file(tmp_path):
    np.arange(300_000, dtype=np.int32).tofile(tmp_path / "data")
    part = np.asarray(np.memmap(tmp_path / "data", np.int32, "r", 4000, (1000, 200)))[7::3]
    messages._Pickler(sent := io.BytesIO()).dump(part)
    assert sent.tell() < 1000
    np.testing.assert_array_equal(pickle.loads(sent.getvalue()), part)
    np.zeros(300_000, np.int32).tofile(tmp_path / "data")
    with pytest.raises(ValueError, match="differs from the first host's"):
        pickle.loads(sent.getvalue())


def test_a_repeated_command_compiles_nothing(hole, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    cached = []
    for seed, name in enumerate(("first", "second")):
        corejax.ingest(hole.sections, tmp_path / name)
        assert not python("-m", "corejax", "pretrain", tmp_path / name, *FLAGS, "--seed", seed).returncode
        cached.append({file.name for file in (tmp_path / "corejax").glob("*-cache")})
    assert cached[0] == cached[1] and {"jit_train_steps", "jit_forward"} <= {name.split("-")[0] for name in cached[0]}


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_process_ends_both(hole, tmp_path, failing):
    corejax.ingest(hole.sections, tmp_path)
    code = f"""
from corejax.training import loop
if sys.argv[-1] == "{failing}":
    loop.train_steps = lambda *_: 1 / 0
corejax.cli.main()
"""
    done = on_two_hosts(code, "pretrain", tmp_path, *FLAGS)
    assert all(process.returncode for process in done) and "ZeroDivisionError" in done[failing].stderr


def test_a_host_that_cannot_see_the_store_is_named(hole, tmp_path):
    corejax.ingest(hole.sections, tmp_path)
    code = """
from corejax import messages
if sys.argv[-1] == "1":
    messages._mapped_again = lambda *_: open("no such file")
corejax.cli.main()
"""
    for process in on_two_hosts(code, "pretrain", tmp_path, *FLAGS):
        assert process.returncode == 1 and "error: process 1 cannot read the files of the first" in process.stderr
