"""The benchmarks compare like with like. Nothing here asserts a time."""

import importlib
import inspect
import json

import numpy as np
import pytest

from benchmarks import checks, hlo, inputs
from benchmarks.compare import compare, in_groups
from benchmarks.report import write_report
from benchmarks.rows import ACCELERATOR, CPU, REHEARSAL, Row, all_rows


@pytest.fixture(scope="module")
def parity():
    pytest.importorskip("torchvision")
    return importlib.import_module("benchmarks.parity")


@pytest.mark.parametrize("check", ["nt-xent", "affinity-kl, gaussian", "affinity-kl, student", "clustering-kl", "svm"])
def test_losses_and_the_svm_match_their_peers(parity, check):
    assert not parity.faults({check: parity.CHECKS[check]()})


@pytest.mark.parametrize(("arch", "px"), [("resnet18", 70), ("resnet50", 64), ("alexnet", 30)])
@pytest.mark.slow
def test_networks_match_pytorch_in_output_loss_and_gradient(parity, arch, px):
    assert not parity.faults({arch: parity.network(arch, px, 8)})


def test_a_wrong_loss_fails_parity(parity):
    errors = parity.loss(
        lambda a, b: parity.losses.nt_xent(a, b, 0.11), parity.torch_models.nt_xent, inputs.normal(2, 9, 4)
    )
    assert len(parity.faults({"nt-xent": errors})) == 2


@pytest.mark.parametrize("sizes", [CPU, ACCELERATOR, REHEARSAL])
def test_both_sides_take_every_rows_arguments(parity, sizes):
    rows = all_rows(sizes, 2, cpu_has_bfloat16=True)
    assert set(sizes.headlines) <= set(rows)
    for row in rows.values():
        for side, variant in [("ours", {}), *((row.peer_module, variant) for variant in row.variants)]:
            function = getattr(importlib.import_module(f"benchmarks.{side}"), row.function)
            arguments = {name: value for name, value in (row.arguments | variant).items() if name != "bfloat16"}
            assert inspect.signature(function).bind(**arguments)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_row_is_timed_counted_and_reported_after_one_that_fails(parity, tmp_path):
    arguments = {"pairs": 8, "dtype": "float32", "repeats": 1}
    row = Row("small", "nt_xent", arguments, 8, "pairs", "PyTorch", ({"compiled": False},), 1e9)
    failed, result = json.loads(json.dumps(list(compare([Row("broken", "nothing", {}, 1, ""), row], together=True))))
    assert "no attribute 'nothing'" in failed["error"]
    assert result["operations"] == 3 * 2 * 16 * 16 * 128 and np.diff(result["ours"]["seconds"]).min() >= 0
    run = {"device": "cpu", "cores": 2, "versions": {"jax": "0"}, "peak_flops": 1e9, "seconds": 1, "checks": []}
    run |= {"rehearsal": False, "together": False, "results": [result], "failed": [failed]}
    text = write_report(run, {"small": row}, tmp_path)
    assert f"**{result['peers'][0]['seconds'][1] / result['ours']['seconds'][1]:.2f}×**" in text and "missed" in text
    assert text.startswith("**Failed:** the row broken") and (tmp_path / "benchmarks.png").stat().st_size


def test_a_check_that_gives_nan_is_a_fault_in_strict_json(parity, monkeypatch):
    monkeypatch.setattr(parity, "CHECKS", {"broken": lambda: {"loss": [np.nan, 0]}})
    found = json.loads(json.dumps(checks.run(["broken"]), allow_nan=False))
    assert found["faults"] == ["broken: the loss is off by nan"]


def test_rows_start_in_groups_of_a_limited_size():
    rows = [Row(str(i), "", {}, 1, "", variants=({},) * peers) for i, peers in enumerate([5, 1, 1, 0, 2])]
    assert [[row.name for row in group] for group in in_groups(rows, 4)] == [["0"], ["1", "2"], ["3", "4"]]


MODULE = """
%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %negated = f32[4]{0} negate(%p)
}

%body (t: (bf16[2,8], pred[3])) -> (bf16[2,8], pred[3]) {
  %t = (bf16[2,8]{1,0}, pred[3]{0}) parameter(0)
  %x = bf16[2,8]{1,0} get-tuple-element(%t), index=0
  ROOT %conv = (bf16[2,8]{1,0}, u8[0]{0}) custom-call(%x, %x), custom_call_target="__cudnn$convForward"
}

ENTRY %main (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %store = u8[4000000000]{0} parameter(1)
  %fusion.1 = f32[4]{0} fusion(%a, %store), kind=kLoop, calls=%fused
  %loop = (bf16[2,8]{1,0}, pred[3]{0}) while(%a), condition=%unread, body=%body
  %start = f32[4]{0} all-reduce-start(%fusion.1), to_apply=%unread
  ROOT %done = f32[4]{0} all-reduce-done(%start)
}
"""


def test_launches_and_their_bytes_are_counted():
    found = [launch[:2] for launch in hlo.launches(MODULE)]
    assert found == [("fusion", 32), ("__cudnn$convForward", 96), ("all-reduce", 32)]
