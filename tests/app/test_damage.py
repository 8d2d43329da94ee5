"""Whichever file of a run is damaged, and however, it is rebuilt or named in one line."""

import os
import shutil
from pathlib import Path

import pytest

import corejax
from corejax.errors import CorejaxError
from tests.samples import TINY, snapshot

DAMAGE = {
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(-(-len(content) // 2)),
    "replaced": lambda content: b"{}",
}


@pytest.fixture(scope="module")
def whole(finished, hole, tmp_path_factory):
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("whole") / "run")
    corejax.log(folder, hole.expert, groups={"altered": ["alteration zone"]})
    corejax.report(folder)
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_each_file_in_turn(whole, hole, tmp_path, damage):
    expected, named = snapshot(whole), set()
    weights = max(expected, key=lambda name: len(expected[name]))
    for name in [weights, *(name for name in expected if "/arrays/" not in name)]:
        run = shutil.copytree(whole, tmp_path / "run")
        (run / name).write_bytes(DAMAGE[damage](expected[name]))
        try:
            corejax.run(hole.sections, None, run, **TINY)
            assert (
                run / name.replace("patches-0", "patches-1").replace("cells-0", "cells-1")
            ).read_bytes() == expected[name]
            assert all((run / result).read_bytes() == expected[result] for result in ("groups.csv", "report.html"))
        except CorejaxError as error:
            assert len(str(error).splitlines()) == 1 and "damaged" in str(error)
            assert (run / name).is_relative_to(str(error).partition(" is missing")[0])
            named.add(Path(name).name)
        shutil.rmtree(run)
    cannot_be_rebuilt = {"run.json", "store.json", "training.json", "notes.json", "label-history.jsonl", "expert.json"}
    assert named == {Path(weights).name, *cannot_be_rebuilt}


def test_a_command_that_cannot_rebuild_a_file_names_it(run):
    (run / "classifier" / "predictions.npz").write_bytes(b"PK")
    with pytest.raises(CorejaxError, match="predictions.npz is missing or damaged; run `corejax classify"):
        corejax.report(run)
    os.truncate(next(run.glob("store/patches-*.bin")), 1000)
    with pytest.raises(CorejaxError, match="patches-0.bin is missing, cut short or damaged"):
        corejax.pretrain(run)
