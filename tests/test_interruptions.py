"""Whatever write fails, the folder still opens and the same command then gives an unbroken run's result."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import corejax
from corejax import CorejaxError
from corejax.workflows.folder import Run
from tests.samples import TINY, python, snapshot

_OPTIONS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def results(folder):
    return {name: content for name, content in snapshot(folder).items() if "/arrays/" not in name}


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
        *_OPTIONS,
    ]
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2 * 10**6,) * 2)"
    limited = f"{limit}; from corejax.cli import main; main()"
    done = python("-c", limited, *command[2:])
    assert "error: cannot write" in done.stderr and "free some space" in done.stderr, done.stderr
    for after in ("geoclr: 6 steps", "embed:", "classify:"):
        with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as process:
            assert any(line.startswith(after) for line in process.stderr)
            process.send_signal(signal.SIGKILL)
    corejax.run(hole.sections, hole.labels, tmp_path, **TINY)
    assert results(tmp_path) == results(finished)


def test_a_run_folder_holds_no_pickle(finished):
    assert not [
        name
        for name, content in snapshot(finished).items()
        if content[:1] == b"\x80" and name.endswith((".pkl", ".npy")) or b"'|O'" in content[:10_000]
    ]


def test_a_half_copied_store_is_named(run):
    os.truncate(next(run.glob("store/patches-*.bin")), 1000)
    with pytest.raises(CorejaxError, match="cut short"):
        corejax.pretrain(run, **TINY | {"seed": 2})
