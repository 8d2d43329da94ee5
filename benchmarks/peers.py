"""The peers' side: channels-last, fused optimisers, bfloat16 on a GPU, and the same allocator setting as ours."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional
from torch.utils import data
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import v2

from benchmarks import inputs, rows, torch_models
from benchmarks.torch_models import DEVICE, normalised
from corejax.hardware import keep_freed_memory

Call = Callable[[], Any]
GPU = DEVICE == "cuda"

keep_freed_memory()
torch.set_flush_denormal(True)  # as XLA does
torch.backends.cudnn.benchmark = True
_autocast = functools.partial(torch.autocast, DEVICE, torch.bfloat16, enabled=GPU)
_wait = torch.cuda.synchronize if GPU else lambda: None


def device() -> str:
    """The device's name."""
    return torch.cuda.get_device_name() if GPU else "cpu"


def device_peak_bytes() -> int:
    """0 on a CPU."""
    return torch.cuda.max_memory_allocated() if GPU else 0


def operations(call: Call) -> int:
    """The floating-point operations in the products and convolutions of an eager call."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def _placed(model: nn.Module) -> nn.Module:
    return model.to(DEVICE, memory_format=torch.channels_last)


def _compiled(function: Any, compiled: bool, **options: Any) -> Any:
    options = options | {"triton.cudagraphs": GPU}
    return torch.compile(function, dynamic=False, options=options) if compiled else function


def _updater(optimiser: torch.optim.Optimizer, loss: Callable[..., torch.Tensor], clip: float = 0) -> Callable:
    def update(*batch: torch.Tensor) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        optimiser.zero_grad()
        with _autocast():
            value = loss(*batch)
        value.backward()
        if clip:
            nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip, foreach=True)
        optimiser.step()

    return update


def _sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)


def matmul(size: int) -> Call:
    """A square product in the networks' precision."""
    x = torch.tensor(inputs.normal(size, size)).to(DEVICE, torch.bfloat16 if GPU else torch.float32)
    return lambda: (x @ x, _wait())


def nt_xent(pairs: int, compiled: bool) -> Call:
    """The loss and both gradients."""
    z = [torch.tensor(x, device=DEVICE, requires_grad=True) for x in inputs.normal(2, pairs, rows.PROJECTION)]
    loss = _compiled(torch_models.nt_xent, compiled)
    return lambda: (torch.autograd.grad(loss(*z), z), _wait())


def affinity_kl(pairs: int, compiled: bool) -> Call:
    """The loss and its gradient."""
    latents = torch.tensor(inputs.normal(2 * pairs, rows.LATENT), device=DEVICE, requires_grad=True)
    loss, positions = _compiled(torch_models.affinity_kl, compiled), torch.tensor(inputs.positions(pairs)).to(DEVICE)
    return lambda: (torch.autograd.grad(loss(latents, positions), latents), _wait())


def step(arch: str, px: int, batch: int, compiled: bool) -> Call:
    """Forward, backward and an SGD update."""
    model = _placed(torch_models.trainee(arch, px))
    update = _updater(_sgd(model), _compiled(lambda x, y: torch_models.step_loss(model, x, y)[0], compiled))
    images, labels = (torch.tensor(x, device=DEVICE) for x in (inputs.images(batch, px), inputs.labels(batch)))
    return lambda: (update(images, labels.long()), _wait())


class _Mapped(data.Dataset):
    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self.count, self.read = count, read

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


def _loader(dataset: data.Dataset, batch: int, workers: int, **options: Any) -> data.DataLoader:
    forked = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
    return data.DataLoader(dataset, batch, num_workers=workers, pin_memory=GPU, **forked, **options)


def pretrain(px: int, batch: int, steps: int, compiled: bool, workers: int = 0, augment: str = "") -> Call:
    """SimCLR on decoded patches from our store: with lightly's transform and loss, or else batched on the device."""
    patches, model = inputs.store(px).patches, _placed(torch_models.resnet("resnet18", px, 512, rows.PROJECTION))
    network = _compiled(model, compiled)
    if augment:
        resident, criterion = torch.tensor(patches, device=DEVICE), torch_models.nt_xent
        views = _compiled(torch_models.simclr_views, compiled)

        def batches() -> Iterator[torch.Tensor]:
            for ids in torch.randint(len(patches), (steps, batch // 2), device=DEVICE):
                yield views(resident[ids.repeat(2)]).clone()

    else:
        from lightly.loss import NTXentLoss
        from lightly.transforms import SimCLRTransform

        transform, criterion = SimCLRTransform(px), NTXentLoss(0.1)
        pairs = _Mapped(len(patches), lambda index: transform(Image.fromarray(patches[index])))
        sampler = data.RandomSampler(
            pairs, num_samples=steps * batch // 2
        )  # no more, or workers would run ahead of the clock
        loader = _loader(pairs, batch // 2, workers, sampler=sampler)

        def batches() -> Iterator[torch.Tensor]:
            for pair in loader:
                views = torch.cat([x.to(DEVICE, non_blocking=True) for x in pair])
                yield views.contiguous(memory_format=torch.channels_last)

    update = _updater(_sgd(model), lambda x: criterion(*network(x).float().chunk(2)))
    return lambda: (list(map(update, batches())), _wait())


def embed(px: int, batch: int, patches: int, compiled: bool) -> Call:
    """ResNet-18's features of uint8 patches on the host. Compiling also folds batch norm into the weights."""
    model, images = _placed(torch_models.resnet("resnet18", px)).eval(), torch.tensor(inputs.images(patches, px))
    images = images.pin_memory() if GPU else images
    forward = _compiled(lambda x: model(normalised(x.permute(0, 3, 1, 2) / 255)), compiled, freezing=True)

    def call() -> torch.Tensor:
        with torch.no_grad(), _autocast():
            return torch.cat([forward(x.to(DEVICE, non_blocking=True)).clone() for x in images.split(batch)]).cpu()

    return call


def _crops(file: Path) -> torch.Tensor:
    image = ImageOps.autocontrast(Image.open(file).convert("RGB"), 0.5).resize(rows.FRAME, Image.Resampling.BILINEAR)
    return torch.stack(v2.functional.five_crop(v2.functional.pil_to_tensor(image), [rows.CROP_PX] * 2))


def _photo_logits(model: nn.Module, crops: torch.Tensor) -> torch.Tensor:
    images = normalised(crops.flatten(0, 1) / 255).contiguous(memory_format=torch.channels_last)
    return model(images).view(len(crops), 5, -1).mean(1)


def _predicted(forward: Callable, loader: data.DataLoader) -> torch.Tensor:
    with torch.no_grad(), _autocast():
        return torch.cat([forward(crops.to(DEVICE, non_blocking=True)).clone() for crops in loader]).cpu()


def petro_predict(compiled: bool, workers: int) -> Call:
    """Colour balance, five crops and their mean logits, from JPEG files."""
    files, model = inputs.photos(), _placed(torch_models.resnet("resnet18", rows.CROP_PX, 1000, rows.CLASSES)).eval()
    loader = _loader(_Mapped(len(files), lambda index: _crops(files[index])), rows.PHOTO_BATCH if GPU else 4, workers)
    forward = _compiled(functools.partial(_photo_logits, model), compiled, freezing=True)
    return lambda: _predicted(forward, loader)


def petro_train(compiled: bool, workers: int) -> Call:
    """Adam on flipped and turned crops, with a validation each epoch. Each process keeps what it has decoded."""
    files, model = inputs.photos(), _placed(torch_models.resnet("resnet18", rows.CROP_PX, 1000, rows.CLASSES))
    logits = _compiled(functools.partial(_photo_logits, model), compiled)
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    update = _updater(adam, lambda x, y: functional.cross_entropy(logits(x), y), clip=2.5)
    augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomApply([v2.RandomRotation(5)])])

    def call() -> None:
        crops, known = functools.cache(lambda index: _crops(files[index])), rows.TRAINING_PHOTOS
        training = _Mapped(known, lambda index: (augment(crops(index)), index % rows.CLASSES))
        training = _loader(training, rows.PHOTO_BATCH, workers, shuffle=True)
        validation = _loader(
            _Mapped(len(files) - known, lambda i: crops(known + i)), rows.PHOTO_BATCH if GPU else 4, workers
        )
        for _ in range(rows.PHOTO_EPOCHS):
            model.train()
            for batch in training:
                update(*(x.to(DEVICE, non_blocking=True) for x in batch))
            model.eval()
            _predicted(logits, validation)

    return call


def svm(patches: int) -> Call:
    """scikit-learn's own prediction."""
    from sklearn.svm import SVC

    known, classes, unknown = inputs.features(patches)
    return functools.partial(
        SVC(C=rows.SVM_C, gamma=rows.SVM_GAMMA).fit(known, classes).predict, unknown.astype(np.float64)
    )


def ingest(suffix: str, px: int) -> Call:
    """Decoding the files on one core, and nothing else."""
    files = inputs.scans(suffix)[1]
    return lambda: [Image.open(file).load() is None for file in files]
