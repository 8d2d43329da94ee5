"""What is timed. A row names a function that both `ours` and its peer's module have, and its arguments."""

from dataclasses import dataclass, replace
from typing import Any

PIPELINE_STEPS = 200  # in one timed call
PROJECTION, LATENT, CLASSES = 128, 16, 12
FRAME, CROP_PX, WHOLE_FRAME = (646, 484), 224, (336, 252)
PHOTO_EPOCHS = 2
INGESTED_M = 6
SVM_GAMMA, SVM_C = 0.5, 3.0
PAPER_PATCHES, PAPER_PATCH_PX = 722_157, 100  # Grant et al. 2024

_EAGER, _COMPILED = {"compiled": False}, {"compiled": True}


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

    @property
    def peer_module(self) -> str:
        """The peers of `host_peers` run on the CPU beside any device."""
        return "host_peers" if self.function in ("svm", "ingest") else "peers"


@dataclass(frozen=True)
class Sizes:
    """How much work a timed call does on one kind of device."""

    is_accelerator: bool
    batches: dict[int, int]  # the images in a step, for each input size
    embedded: dict[int, int]  # the images in a call
    loaded_steps: int  # of a pretraining beside lightly, whose loader is slow
    steps: int  # of a pretraining beside batched augmentation
    repeats: int  # of a loss or a train step, before the clock waits for the device
    photos: int  # two thirds train and the others validate
    photo_batch: int
    headlines: tuple[str, ...]


CPU = Sizes(
    is_accelerator=False,
    batches={32: 256, 64: 128, 100: 64, 224: 16},
    embedded={32: 2048, 64: 1024, 100: 512, 224: 128},
    loaded_steps=8,
    steps=8,
    repeats=1,
    photos=48,
    photo_batch=8,
    headlines=(
        "nt-xent-1500",
        "affinity-kl-1500",
        "pretrain-batched-32px",
        "pretrain-32px",
        "step-resnet18-32px",
        "embed-32px",
    ),
)
ACCELERATOR = Sizes(
    is_accelerator=True,
    batches={32: 512, 64: 512, 100: 512, 224: 256},
    embedded={32: 2**18, 64: 2**17, 100: 2**16, 224: 2**13},
    loaded_steps=64,
    steps=500,
    repeats=20,
    photos=384,
    photo_batch=16,
    headlines=(
        *(f"{loss}-bf16-{pairs}" for loss in ("nt-xent", "affinity-kl") for pairs in (256, 1500, 8192)),
        *("nt-xent-4096", "affinity-kl-4096", "pretrain-100px", "pretrain-batched-32px", "pretrain-batched-100px"),
        *("step-resnet50-100px", "step-alexnet-100px", "embed-100px", "dinov2-224px", "petro-train", "petro-predict"),
    ),
)
REHEARSAL = Sizes(  # an accelerator's code on a CPU, where it is slow
    is_accelerator=True,
    batches={32: 4, 64: 2, 100: 2, 224: 2},
    embedded={32: 16, 64: 8, 100: 8, 224: 4},
    loaded_steps=2,
    steps=4,
    repeats=2,
    photos=6,
    photo_batch=2,
    headlines=("nt-xent-bf16-256", "affinity-kl-bf16-256", "pretrain-32px", "pretrain-batched-32px", "embed-32px"),
)


def _loss_rows(sizes: Sizes) -> list[Row]:
    rows = []
    for function in ("nt_xent", "affinity_kl"):
        for dtype, tag in [("float32", ""), ("bfloat16", "-bf16")]:
            for pairs in (256, 1500, 4096, 8192, 32_768):
                variants = (_EAGER, _COMPILED)
                if pairs >= (4096 if sizes.is_accelerator else 8192 if function == "affinity_kl" else 32_768):
                    variants = (_COMPILED,)  # eager PyTorch keeps a dozen whole matrices
                target = 3 if pairs >= 4096 and not sizes.is_accelerator else 2
                peer = ("PyTorch", variants, target) if pairs < 32_768 else ()  # its one matrix would be 16 GiB
                name, arguments = f"{function.replace('_', '-')}{tag}-{pairs}", {"pairs": pairs, "dtype": dtype}
                arguments |= {"repeats": sizes.repeats}
                rows.append(Row(name, function, arguments, pairs * sizes.repeats, "pairs", *peer))
    return rows


def _loaders(sizes: Sizes, cores: int) -> list[dict[str, Any]]:
    """Beside an accelerator, a loader needs every core. On a CPU it competes with the network for them."""
    eager, compiled = ({cores}, {cores}) if sizes.is_accelerator else ({0, max(cores // 2, 2), cores}, {0, cores})
    return [_EAGER | {"workers": n} for n in sorted(eager)] + [_COMPILED | {"workers": n} for n in sorted(compiled)]


def _network_rows(sizes: Sizes, cores: int, px: int) -> list[Row]:
    batch, patches, fast = sizes.batches[px], sizes.embedded[px], sizes.is_accelerator

    def row(
        name: str, function: str, items: int, unit: str, peer: str, variants: list, targets: tuple, **more: Any
    ) -> Row:
        target = targets[fast] if fast or px < 224 else 1
        return Row(
            f"{name}-{px}px", function, {"px": px, "batch": batch} | more, items, unit, peer, tuple(variants), target
        )

    both, longer = [_EAGER, _COMPILED], 2 if px == 32 and not fast else 1
    loaded, steps = sizes.loaded_steps * longer, sizes.steps * longer
    loaded = max(loaded, 4 * cores) if sizes is ACCELERATOR else loaded  # several batches for each of its workers
    batches = [variant | {"batch": n} for variant in both for n in ((2 * batch,) if fast else (batch // 2, 2 * batch))]
    rows = [
        row(
            "pretrain",
            "pretrain",
            batch * loaded,
            "views",
            "lightly",
            _loaders(sizes, cores),
            (2 if px == 32 else 1.5, 4),
            steps=loaded,
        ),
        row("pretrain-batched", "pretrain_batched", batch * steps, "views", "PyTorch", both, (None, 1.3), steps=steps),
        row("embed", "embed", patches, "patches", "PyTorch", batches, (1.3, 1.5), patches=patches),
    ]
    for arch in ("resnet18", "resnet50", "alexnet"):
        images = batch * sizes.repeats
        rows.append(
            row(f"step-{arch}", "step", images, "images", "PyTorch", both, (1.2, 1.2), arch=arch, repeats=sizes.repeats)
        )
    if px == 224:
        rows.append(row("dinov2", "dinov2", patches, "images", "transformers", both, (None, None), patches=patches))
    return rows


def _photo_rows(sizes: Sizes, cores: int) -> list[Row]:
    loaders = tuple(variant for variant in _loaders(sizes, cores) if variant["workers"] in (0, cores))
    resident = tuple(variant | {"workers": 0, "resident": True} for variant in (_EAGER, _COMPILED))
    arguments, target = {"photos": sizes.photos, "batch": sizes.photo_batch}, 2 if sizes.is_accelerator else 1
    whole = Row(
        "petro-features",
        "petro_features",
        {"photos": sizes.photos},
        sizes.photos,
        "photographs",
        "transformers",
        loaders,
        target,
    )
    return [whole] + [
        Row(f"petro-{name}", f"petro_{name}", arguments, photos, "photographs", "torchvision", variants, target)
        for name, photos, variants in [
            (
                "train",
                sizes.photos * 2 // 3 * PHOTO_EPOCHS,
                loaders[:1] + resident if sizes.is_accelerator else loaders,
            ),
            ("predict", sizes.photos, loaders),
        ]
    ]


def _with_bfloat16(row: Row) -> Row:
    """The peer's first setting as PyTorch comes, in float32, and then every setting under autocast."""
    return replace(row, variants=(row.variants[0], *(variant | {"bfloat16": True} for variant in row.variants)))


def all_rows(sizes: Sizes, cores: int, cpu_has_bfloat16: bool = False) -> dict[str, Row]:
    """The rows by name, with the sizes and targets for this kind of device."""
    networks = [row for px in sizes.batches for row in _network_rows(sizes, cores, px)]
    networks = sorted(networks, key=lambda row: row.name.rpartition("-")[0]) + _photo_rows(sizes, cores)
    rows = _loss_rows(sizes) + [_with_bfloat16(row) if cpu_has_bfloat16 and sizes is CPU else row for row in networks]
    patches, target = (200_000, 100) if sizes.is_accelerator else (30_000, 20)
    rows.append(Row("svm", "svm", {"patches": patches}, patches, "patches", "scikit-learn", ({},), target))
    rows.append(Row("pipeline", "pipeline", {"batch": 256}, 256 * PIPELINE_STEPS, "patches"))
    for name, px in [("jpg", 100), ("png", 100), ("tif", 100), ("jpg-resized", 64)]:
        peer = "Pillow, decoding alone", ({},), 1 / 1.5
        rows.append(Row(f"ingest-{name}", "ingest", {"suffix": name[:3], "px": px}, INGESTED_M, "metres", *peer))
    return {row.name: row for row in rows}
