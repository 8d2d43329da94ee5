"""PyTorch's side: channels-last, fused SGD, bfloat16 on a GPU, and the same allocator setting as ours."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks import inputs
from benchmarks.rows import EMBED_BATCHES, PRETRAIN_STEPS, PROJECTION
from corejax.hardware import keep_freed_memory

keep_freed_memory()
torch.backends.cudnn.benchmark = True
GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def device() -> str:
    """The device's name."""
    return torch.cuda.get_device_name() if GPU else "cpu"


def _wait() -> None:
    if GPU:
        torch.cuda.synchronize()


def _resnet(arch: str, head: Callable[[int], nn.Module]) -> nn.Module:
    model = getattr(torchvision.models, arch)()
    model.fc = head(model.fc.in_features)
    return model.to(DEVICE, memory_format=torch.channels_last)


def _trainer(model: nn.Module, loss: Callable[..., torch.Tensor], compiled: bool) -> Callable[..., None]:
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
    loss = torch.compile(loss) if compiled else loss

    def update(*batch: torch.Tensor) -> None:
        optimiser.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            value = loss(*batch)
        value.backward()
        optimiser.step()

    return update


def _normalised(images: torch.Tensor) -> torch.Tensor:
    return (images.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225


def step(arch: str, px: int, batch: int, compiled: bool) -> Callable[[], Any]:
    """Forward, backward and an SGD update."""
    model = _resnet(arch, lambda width: nn.Linear(width, 12))
    update = _trainer(model, lambda x, y: functional.cross_entropy(model(_normalised(x)), y), compiled)
    images, labels = torch.tensor(inputs.images(batch, px), device=DEVICE), torch.arange(batch, device=DEVICE) % 12
    return lambda: (update(images, labels), _wait())


class _Views(torch.utils.data.Dataset):
    def __init__(self, patches: np.ndarray, transform: Callable[[Image.Image], Any]) -> None:
        self.patches, self.transform = patches, transform

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.fromarray(self.patches[index]))


def pretrain(px: int, batch: int, workers: int, compiled: bool) -> Callable[[], Any]:
    """lightly's SimCLR transform, head and loss, reading decoded patches from our store."""
    from lightly.loss import NTXentLoss
    from lightly.models.modules import SimCLRProjectionHead
    from lightly.transforms import SimCLRTransform

    views = _Views(inputs.store(px).patches, SimCLRTransform(px))
    endless = torch.utils.data.RandomSampler(views, num_samples=10**9)
    batches = iter(torch.utils.data.DataLoader(views, batch // 2, sampler=endless, num_workers=workers, pin_memory=GPU))
    model = _resnet("resnet18", lambda width: SimCLRProjectionHead(width, 512, PROJECTION, batch_norm=False))
    network, criterion = torch.compile(model) if compiled else model, NTXentLoss(0.1)
    update = _trainer(model, lambda x: criterion(*network(x).float().chunk(2)), compiled=False)

    def call() -> None:
        for pair in itertools.islice(batches, PRETRAIN_STEPS):
            update(
                torch.cat([x.to(DEVICE, non_blocking=True) for x in pair]).contiguous(memory_format=torch.channels_last)
            )
        _wait()

    return call


def embed(px: int, batch: int, compiled: bool) -> Callable[[], Any]:
    """ResNet-18's features of uint8 patches on the host. Compiling also folds batch norm into the weights."""
    model, patches = (
        _resnet("resnet18", lambda _: nn.Identity()).eval(),
        torch.tensor(inputs.images(batch * EMBED_BATCHES, px)),
    )

    def features(images: torch.Tensor) -> torch.Tensor:
        return model(_normalised(images))

    forward = torch.compile(features, options={"freezing": True}) if compiled else features

    def call() -> torch.Tensor:
        with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            return torch.cat([forward(images.to(DEVICE)) for images in patches.split(batch)]).cpu()

    return call


def nt_xent_loss(z1: torch.Tensor, z2: torch.Tensor) -> torch.Tensor:
    """One matrix and one cross-entropy, which is quicker than lightly's masked form."""
    views = functional.normalize(torch.cat([z1, z2]))
    logits = (views / 0.1) @ views.T
    logits.diagonal().fill_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(z1)))


def nt_xent(pairs: int, compiled: bool) -> Callable[[], Any]:
    """The loss and both gradients."""
    z = [torch.tensor(x, device=DEVICE, requires_grad=True) for x in inputs.projections(pairs, PROJECTION)]
    loss = torch.compile(nt_xent_loss) if compiled else nt_xent_loss
    return lambda: (torch.autograd.grad(loss(*z), z), _wait())
