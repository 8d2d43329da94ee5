"""Whatever write fails, the folder still opens and the same command then gives an unbroken run's result."""

import errno
import os
import re
import signal
import subprocess
import sys

import pytest

import corejax
from corejax.app.folder import Run
from tests.samples import TINY, flags, python, snapshot


def results(folder):
    return {
        name: content for name, content in snapshot(folder).items() if not re.search("/arrays/|history|run.json", name)
    }


@pytest.mark.slow
def test_a_full_disk_at_each_write_in_turn(hole, finished, tmp_path, monkeypatch):
    real, failed = os.fsync, set()

    def fsync(descriptor):
        frame, callers = sys._getframe(), []
        while frame := frame.f_back:
            callers += (
                [(frame.f_code.co_name, frame.f_lineno)]
                if f"{os.sep}corejax{os.sep}" in frame.f_code.co_filename
                else []
            )
        if tuple(callers) not in failed:
            failed.add(tuple(callers))
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    for attempt in range(100):
        try:
            corejax.run(hole.sections, hole.labels, tmp_path, **TINY)
            break
        except OSError:
            assert attempt == 0 or Run(tmp_path).manifest["kind"] == "core"
    assert len(failed) > 20 and results(tmp_path) == results(finished)


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")
@pytest.mark.slow
def test_real_kills_and_a_checkpoint_that_does_not_fit(hole, finished, tmp_path):
    command = [
        "-m",
        "corejax",
        "run",
        str(hole.sections),
        "--labels",
        str(hole.labels),
        "--out",
        str(tmp_path),
        *flags(TINY),
    ]
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2 * 10**6,) * 2)"
    limited = f"{limit}; from corejax.app.cli import main; main()"
    done = python("-c", limited, *command[2:])
    assert "error: cannot write" in done.stderr and "free some space" in done.stderr, done.stderr
    for after in ("geoclr: 6 steps", "embed:", "classify:"):
        with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as process:
            assert any(line.startswith(after) for line in process.stderr)
            process.send_signal(signal.SIGKILL)
    corejax.run(hole.sections, hole.labels, tmp_path, **TINY)
    assert results(tmp_path) == results(finished)


@pytest.mark.slow
def test_opening_a_run_unpickles_nothing(run, hole, tmp_path):
    code = """
import sys, corejax
run, sections, out = sys.argv[1:]
import corejax.app.stages.predict, corejax.app.stages.finetune  # an import may load its library's own pickles
sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and print("unpickled", arguments))
corejax.predict(run, sections, out), corejax.suggest(run), corejax.finetune(run, steps=0), corejax.report(run)
import pickle
pickle.loads(pickle.dumps(range))
"""
    done = python("-c", code, run, hole.sections, tmp_path / "new")
    assert done.stdout.splitlines() == ["unpickled ('builtins', 'range')"], done.stderr


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.slow
def test_sigterm_saves_a_checkpoint_and_exits(hole, tmp_path):
    corejax.ingest(hole.sections, tmp_path)
    options = TINY | {"steps": 500}
    code = f"import corejax; corejax.pretrain({str(tmp_path)!r}, callback=lambda _: print(flush=True), **{options})"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.terminate()
        said = process.stderr.read()
    (checkpoint,) = tmp_path.glob("encoders/*/checkpoints/geoclr/*")
    assert process.returncode == 143 and f"stopped at step {checkpoint.name}; it is saved" in said
