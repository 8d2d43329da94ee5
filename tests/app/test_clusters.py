"""A run with no labels."""

import pandas as pd
import pytest

import corejax
from corejax import CorejaxError
from tests.samples import TINY, noise, sections_table


def test_a_run_with_no_labels_gives_clusters_until_it_has_some(tmp_path):
    rows = (
        {"image": noise(400, 60) // 3, "bottom_m": 0.4},
        {"image": 255 - noise(400, 60) // 3, "top_m": 0.4, "bottom_m": 0.8},
    )
    table, run = sections_table(tmp_path, *rows), tmp_path / "run"
    page = corejax.run(table, out=run, **TINY).read_text()
    assert "<b>clusters</b>" in page and "macro F1" not in page
    found = pd.read_csv(run / "predictions.csv")
    assert found.label.str.fullmatch("cluster [1-8]").all() and found.confidence.between(0, 1).all()
    assert not set(found.label[found.depth_m < 0.35]) & set(found.label[found.depth_m > 0.45])
    for command in (lambda: corejax.finetune(run), lambda: corejax.predict(run, table, tmp_path / "new")):
        with pytest.raises(CorejaxError, match="only clusters"):
            command()
    (tmp_path / "l.csv").write_text("hole,top_m,bottom_m,label\nA,0,0.2,dark\nA,0.6,0.8,light\n")
    assert "<b>clusters</b>" not in corejax.run(table, tmp_path / "l.csv", run).read_text()
    assert list(pd.read_csv(run / "intervals.csv").label) == ["dark", "light"]
