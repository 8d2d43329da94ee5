"""What is timed. A row names a function that both `ours` and `peers` have, and its arguments."""

from dataclasses import dataclass
from typing import Any

PRETRAIN_STEPS = 16  # in one timed call
EMBED_BATCHES = 8
PROJECTION = 128


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    name: str
    function: str
    arguments: dict[str, Any]
    items: int  # in one timed call
    unit: str
    peer: str
    default: bool = False  # run when no names are given


def variants(row: Row, gpu: bool, cores: int) -> list[dict[str, Any]]:
    """The peer's settings to try. It is credited with the fastest."""
    if row.function == "pretrain":
        workers = [{"workers": n, "compiled": False} for n in sorted({0, max(cores // 2, 1), cores})]
        return [*workers, {"workers": cores if gpu else 0, "compiled": True}]
    return [{"compiled": False}, {"compiled": True}] if row.peer == "PyTorch" else [{}]


def _rows() -> list[Row]:
    rows = []
    for px, batch in [(32, 256), (64, 128), (100, 64), (224, 16)]:
        size = {"px": px, "batch": batch}
        for arch in ("resnet18", "resnet50"):
            default = (arch, px) == ("resnet18", 32)
            rows.append(Row(f"step-{arch}-{px}px", "step", size | {"arch": arch}, batch, "images", "PyTorch", default))
        rows.append(Row(f"pretrain-{px}px", "pretrain", size, batch * PRETRAIN_STEPS, "views", "lightly", px == 32))
        rows.append(Row(f"embed-{px}px", "embed", size, batch * EMBED_BATCHES, "patches", "PyTorch"))
    for pairs in (256, 1500, 4096, 8192):
        rows.append(Row(f"nt-xent-{pairs}", "nt_xent", {"pairs": pairs}, pairs, "pairs", "PyTorch", pairs < 8192))
    return sorted(rows, key=lambda row: row.name.rpartition("-")[0])


ROWS = {row.name: row for row in _rows()}
