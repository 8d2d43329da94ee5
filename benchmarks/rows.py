"""What is timed. A row names a function that both `ours` and `peers` have, and its arguments."""

from dataclasses import dataclass
from typing import Any

PIPELINE_STEPS = 200  # in one timed call
PROJECTION, LATENT, CLASSES = 128, 16, 12
PHOTOS, TRAINING_PHOTOS, PHOTO_BATCH, PHOTO_EPOCHS = 48, 32, 8, 2  # the other photographs validate
FRAME, CROP_PX = (646, 484), 224
INGESTED_M = 6
SVM_GAMMA, SVM_C = 0.5, 3.0

_CPU_BATCHES = {32: 256, 64: 128, 100: 64, 224: 16}  # images in a step
_ACCELERATOR_BATCHES = {32: 512, 64: 512, 100: 512, 224: 128}  # all the sides must fit in memory together
_EMBEDDED_ON_CPU = {32: 2048, 64: 1024, 100: 512, 224: 128}
_COMPILED = [{"compiled": False}, {"compiled": True}]


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    name: str
    function: str
    arguments: dict[str, Any]
    items: int  # in one timed call
    unit: str
    peer: str = ""
    variants: tuple[dict[str, Any], ...] = ()  # the peer's settings; it is credited with the fastest
    target: float | None = None  # of our rate over the peer's


def _network_rows(gpu: bool, cores: int) -> list[Row]:
    def row(name: str, px: int, items: int, unit: str, peer: str, variants: list, targets: tuple, **more: Any) -> Row:
        arguments = {"px": px, "batch": _ACCELERATOR_BATCHES[px] if gpu else _CPU_BATCHES[px]} | more
        function, target = name.partition("-")[0], targets[gpu] if gpu or px < 224 else None
        return Row(f"{name}-{px}px", function, arguments, items, unit, peer, tuple(variants), target)

    loaders = [{"workers": n, "compiled": False} for n in sorted({0, max(cores // 2, 1), cores})]
    loaders += [{"workers": n, "compiled": True} for n in (0, cores)]
    on_device = [variant | {"augment": "on the device"} for variant in _COMPILED]
    rows = []
    for px, batch in _CPU_BATCHES.items():
        batch, patches = (_ACCELERATOR_BATCHES[px], 20_480) if gpu else (batch, _EMBEDDED_ON_CPU[px])
        steps = 64 if gpu else 16 if px == 32 else 8  # in one timed call
        rows.append(
            row("pretrain", px, batch * steps, "views", "lightly", loaders, (2 if px == 32 else 1.3, 4), steps=steps)
        )
        rows.append(row("pretrain-batched", px, batch * steps, "views", "PyTorch", on_device, (None, 1.3), steps=steps))
        for arch in ("resnet18", "resnet50", "alexnet"):
            rows.append(row(f"step-{arch}", px, batch, "images", "PyTorch", _COMPILED, (1, 1.2), arch=arch))
        batches = [variant | {"batch": n} for variant in _COMPILED for n in (batch // 2, 2 * batch)]
        rows.append(row("embed", px, patches, "patches", "PyTorch", batches, (1.2, 1.5), patches=patches))
    rows.sort(key=lambda row: row.name.rpartition("-")[0])
    for name, photos in [("train", TRAINING_PHOTOS * PHOTO_EPOCHS), ("predict", PHOTOS)]:
        variants = tuple(variant for variant in loaders if variant["workers"] in (0, cores))
        rows.append(Row(f"petro-{name}", f"petro_{name}", {}, photos, "photographs", "torchvision", variants, 1 + gpu))
    return rows


def all_rows(gpu: bool, cores: int) -> dict[str, Row]:
    """The rows by name, with the batch sizes and targets for this kind of device."""
    rows = []
    for function in ("nt_xent", "affinity_kl"):
        for pairs in (256, 1500, 4096, 8192, 32_768):
            target = 3 if pairs >= 4096 and not gpu else 2
            too_large = function == "affinity_kl" and pairs == 8192 and not gpu  # eager PyTorch takes over 20 GB
            peer = (
                ("PyTorch", tuple(_COMPILED[too_large:]), target) if pairs < 32_768 else ()
            )  # whose one matrix would be 16 GiB
            rows.append(Row(f"{function.replace('_', '-')}-{pairs}", function, {"pairs": pairs}, pairs, "pairs", *peer))
    rows += _network_rows(gpu, cores)
    patches = 200_000 if gpu else 30_000
    rows.append(Row("svm", "svm", {"patches": patches}, patches, "patches", "scikit-learn", ({},), 100 if gpu else 20))
    rows.append(Row("pipeline", "pipeline", {"batch": 256}, 256 * PIPELINE_STEPS, "patches"))
    for name, px in [("jpg", 100), ("png", 100), ("tif", 100), ("jpg-resized", 64)]:
        peer = "Pillow, decoding alone", ({},), 1 / 1.5
        rows.append(Row(f"ingest-{name}", "ingest", {"suffix": name[:3], "px": px}, INGESTED_M, "metres", *peer))
    return {row.name: row for row in rows}
