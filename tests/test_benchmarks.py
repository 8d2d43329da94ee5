"""The benchmarks compare like with like. Nothing here asserts a time."""

import importlib
import inspect
import json

import numpy as np
import pytest

from benchmarks import inputs
from benchmarks.compare import compare
from benchmarks.report import write_report
from benchmarks.rows import Row, all_rows


@pytest.fixture(scope="module")
def parity():
    pytest.importorskip("torchvision")
    return importlib.import_module("benchmarks.parity")


@pytest.mark.parametrize("check", ["nt-xent", "affinity-kl, gaussian", "affinity-kl, student", "clustering-kl", "svm"])
def test_losses_and_the_svm_match_their_peers(parity, check):
    assert not parity.faults({check: parity.CHECKS[check]()})


@pytest.mark.parametrize(("arch", "px"), [("resnet18", 70), ("resnet50", 64), ("alexnet", 30)])
def test_networks_match_pytorch_in_output_loss_and_gradient(parity, arch, px):
    assert not parity.faults({arch: parity.network(arch, px, 8)})


def test_a_wrong_loss_fails_parity(parity):
    errors = parity.loss(
        lambda a, b: parity.losses.nt_xent(a, b, 0.11), parity.torch_models.nt_xent, inputs.normal(2, 9, 4)
    )
    assert len(parity.faults({"nt-xent": errors})) == 2


@pytest.mark.parametrize("gpu", [False, True])
def test_both_sides_take_every_rows_arguments(parity, gpu):
    for row in all_rows(gpu, 2).values():
        sides = [(parity.ours, {}), *((parity.peers, variant) for variant in row.variants)]
        for side, variant in sides:
            assert inspect.signature(getattr(side, row.function)).bind(**row.arguments | variant)


def test_a_row_is_timed_counted_and_reported(parity, tmp_path):
    row = Row("small", "nt_xent", {"pairs": 8}, 8, "pairs", "PyTorch", ({"compiled": False},), 1e9)
    result = json.loads(json.dumps(compare(row)))
    assert result["operations"] == 3 * 2 * 16 * 16 * 128 and np.diff(result["ours"]["seconds"]).min() >= 0
    run = {"device": "cpu", "cores": 2, "versions": {"jax": "0"}, "peak_flops": 1e9, "parity": {}, "results": [result]}
    text = write_report(run, {"small": row}, tmp_path)
    assert f"**{result['peers'][0]['seconds'][1] / result['ours']['seconds'][1]:.2f}×**" in text and "missed" in text
    assert (tmp_path / "benchmarks.png").stat().st_size
