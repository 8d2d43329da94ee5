"""The peers' side: channels-last, fused optimisers, autocast where asked, and the same allocator setting as ours."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
import torch._inductor.config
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
_wait = torch.cuda.synchronize if GPU else lambda: None
_uses_graphs, _uses_bfloat16 = False, GPU


def _autocast() -> torch.autocast:
    """Its cache of converted weights does not go with CUDA graphs."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=_uses_bfloat16, cache_enabled=not GPU)


def prepare(bfloat16: bool = GPU) -> None:
    """Called before anything is built."""
    global _uses_bfloat16
    _uses_bfloat16 = bfloat16
    keep_freed_memory()
    torch.set_flush_denormal(True)  # as XLA does
    torch.backends.cuda.matmul.allow_tf32 = GPU
    torch.backends.cudnn.allow_tf32 = False  # until `settle`


def settle() -> None:
    """Called once the device is otherwise idle: cuDNN now times its algorithms, and CUDA graphs are captured.

    PyTorch keeps cuDNN's choices under the TF32 flag, so changing the flag drops those made while compiling.
    """
    global _uses_graphs
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    _uses_graphs = GPU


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


def _compiled(function: Any, compiled: bool, freezing: bool = False) -> Any:
    """`freezing` makes constants of the weights. As an option of `torch.compile` it would come too late to do so."""
    torch._inductor.config.freezing = freezing
    return torch.compile(function, dynamic=False) if compiled else function


def _graphed(work: Call) -> Call:
    """On a GPU, all of `work` as one CUDA graph, so that Python and the launches cost nothing."""

    @functools.cache
    def captured() -> tuple[torch.cuda.CUDAGraph, Any]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        _wait()
        with torch.cuda.stream(stream):
            work()
        _wait()
        with torch.cuda.graph(graph, stream=stream):
            return graph, work()

    def call() -> Any:
        if not _uses_graphs:
            return work()
        graph, result = captured()
        graph.replay()
        return result

    return call


def _repeated(work: Call, repeats: int) -> Call:
    """`work` several times, with one wait at the end."""
    graphed = _graphed(work)

    def call() -> None:
        for _ in range(repeats):
            graphed()
        _wait()

    return call


def _updater(optimiser: torch.optim.Optimizer, loss: Callable[..., torch.Tensor], clip: float = 0) -> Callable:
    def update(*batch: torch.Tensor) -> None:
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
    x = torch.tensor(inputs.normal(size, size)).to(DEVICE, torch.bfloat16 if _uses_bfloat16 else torch.float32)
    return lambda: (x @ x, _wait())


def nt_xent(pairs: int, dtype: str, repeats: int, compiled: bool) -> Call:
    """The loss and both gradients."""
    z = [torch.tensor(x).to(DEVICE, getattr(torch, dtype)) for x in inputs.normal(2, pairs, rows.PROJECTION)]
    z, loss = [x.requires_grad_() for x in z], _compiled(torch_models.nt_xent, compiled)
    return _repeated(lambda: torch.autograd.grad(loss(*z), z), repeats)


def affinity_kl(pairs: int, dtype: str, repeats: int, compiled: bool) -> Call:
    """The loss and its gradient."""
    latents = torch.tensor(inputs.normal(2 * pairs, rows.LATENT)).to(DEVICE, getattr(torch, dtype)).requires_grad_()
    loss, positions = _compiled(torch_models.affinity_kl, compiled), torch.tensor(inputs.positions(pairs)).to(DEVICE)
    return _repeated(lambda: torch.autograd.grad(loss(latents, positions), latents), repeats)


def step(arch: str, px: int, batch: int, repeats: int, compiled: bool) -> Call:
    """Forward, backward and an SGD update."""
    model = _placed(torch_models.trainee(arch, px))
    update = _updater(_sgd(model), _compiled(lambda x, y: torch_models.step_loss(model, x, y)[0], compiled))
    images, labels = (torch.tensor(x, device=DEVICE) for x in (inputs.images(batch, px), inputs.labels(batch)))
    return _repeated(lambda: update(images, labels.long()), repeats)


class _Mapped(data.Dataset):
    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self.count, self.read = count, read

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


def _loader(dataset: data.Dataset, batch: int, workers: int, pin: bool = GPU, **options: Any) -> data.DataLoader:
    forked = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
    return data.DataLoader(dataset, batch, num_workers=workers, pin_memory=pin, **forked, **options)


def pretrain(px: int, batch: int, steps: int, compiled: bool, workers: int) -> Call:
    """SimCLR on decoded patches from our store, with lightly's transform and loss."""
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    patches, model = inputs.store(px).patches, _placed(torch_models.resnet("resnet18", px, 512, rows.PROJECTION))
    network, transform, criterion = _compiled(model, compiled), SimCLRTransform(px), NTXentLoss(0.1)
    pairs = _Mapped(len(patches), lambda index: transform(Image.fromarray(patches[index])))
    sampler = data.RandomSampler(pairs, num_samples=steps * batch // 2)  # more would let workers run ahead of the clock
    loader = _loader(pairs, batch // 2, workers, sampler=sampler)
    update = _updater(_sgd(model), lambda x: criterion(*network(x).float().chunk(2)))

    def call() -> None:
        for pair in loader:
            views = torch.cat([x.to(DEVICE, non_blocking=True) for x in pair])
            update(views.contiguous(memory_format=torch.channels_last))
        _wait()

    return call


def pretrain_batched(px: int, batch: int, steps: int, compiled: bool) -> Call:
    """SimCLR with our store held on the device, and whole batches augmented there."""
    patches = torch.tensor(inputs.store(px).patches, device=DEVICE)
    model = _placed(torch_models.resnet("resnet18", px, 512, rows.PROJECTION))

    def loss(ids: torch.Tensor) -> torch.Tensor:
        return torch_models.nt_xent(*model(torch_models.simclr_views(patches[ids.repeat(2)])).float().chunk(2))

    update = _updater(_sgd(model), _compiled(loss, compiled))
    return _repeated(lambda: update(torch.randint(len(patches), (batch // 2,), device=DEVICE)), steps)


def _over_batches(model: Callable, images: np.ndarray, batch: int, compiled: bool) -> Call:
    """The model's outputs for uint8 images on the host. Compiling also folds batch norm into the weights.

    On a GPU the images are pinned beforehand, and a second stream copies them while the first computes.
    """
    forward = _compiled(lambda x: model(normalised(x.permute(0, 3, 1, 2) / 255)), compiled, freezing=True)
    batches = (torch.tensor(images).pin_memory() if GPU else torch.tensor(images)).split(batch)
    copier = torch.cuda.Stream() if GPU else None

    def copied(x: torch.Tensor) -> torch.Tensor:
        if not GPU:
            return x
        with torch.cuda.stream(copier):
            x = x.to(DEVICE, non_blocking=True)
        torch.cuda.current_stream().wait_stream(copier)
        x.record_stream(torch.cuda.current_stream())
        return x

    held = batches[0].to(DEVICE, copy=True)
    graphed = _graphed(lambda: forward(held))

    def outputs(x: torch.Tensor) -> torch.Tensor:
        held.copy_(copied(x))
        return graphed().to("cpu", non_blocking=True)

    def call() -> list[torch.Tensor]:
        with torch.no_grad(), _autocast():
            results = list(map(outputs, batches))
        _wait()
        return results

    return call


def embed(px: int, batch: int, patches: int, compiled: bool) -> Call:
    """ResNet-18's features."""
    model = _placed(torch_models.resnet("resnet18", px)).eval()
    return _over_batches(model, inputs.images(patches, px), batch, compiled)


def dinov2(px: int, batch: int, patches: int, compiled: bool) -> Call:
    """DINOv2's class token."""
    model = _placed(torch_models.dinov2(px)).eval()
    model = model.bfloat16() if _uses_bfloat16 else model
    return _over_batches(lambda x: model(x).pooler_output, inputs.images(patches, px), batch, compiled)


def _crops(file: Path) -> torch.Tensor:
    image = ImageOps.autocontrast(Image.open(file).convert("RGB"), 0.5).resize(rows.FRAME, Image.Resampling.BILINEAR)
    return torch.stack(v2.functional.five_crop(v2.functional.pil_to_tensor(image), [rows.CROP_PX] * 2))


def _photo_logits(model: nn.Module, crops: torch.Tensor) -> torch.Tensor:
    images = normalised(crops.flatten(0, 1) / 255).contiguous(memory_format=torch.channels_last)
    return model(images).view(len(crops), 5, -1).mean(1)


def _predicted(forward: Callable, loader: data.DataLoader) -> torch.Tensor:
    with torch.no_grad(), _autocast():
        return torch.cat([forward(crops.to(DEVICE, non_blocking=True)).clone() for crops in loader]).cpu()


def petro_predict(photos: int, batch: int, compiled: bool, workers: int) -> Call:
    """Colour balance, five crops and their mean logits, from JPEG files."""
    files, model = (
        inputs.photos(photos),
        _placed(torch_models.resnet("resnet18", rows.CROP_PX, 1000, rows.CLASSES)).eval(),
    )
    loader = _loader(_Mapped(len(files), lambda index: _crops(files[index])), batch if GPU else 4, workers)
    forward = _compiled(functools.partial(_photo_logits, model), compiled, freezing=True)
    return lambda: _predicted(forward, loader)


def petro_features(photos: int, compiled: bool, workers: int) -> Call:
    """The mean token of DINOv2's sixth and seventh blocks, from JPEG files."""
    files, model = inputs.photos(photos), _placed(torch_models.dinov2(rows.WHOLE_FRAME[1], blocks=7)).eval()
    model = model.bfloat16() if _uses_bfloat16 else model

    def frame(index: int) -> torch.Tensor:
        image = Image.open(files[index]).convert("RGB").resize(rows.WHOLE_FRAME, Image.Resampling.BILINEAR)
        return v2.functional.pil_to_tensor(image)

    def features(frames: torch.Tensor) -> torch.Tensor:
        blocks = model(normalised(frames / 255), output_hidden_states=True).hidden_states
        return torch.cat([tokens[:, 1:].mean(1) for tokens in blocks[-2:]], 1)

    loader = _loader(_Mapped(len(files), frame), 64 if GPU else 8, workers)
    forward = _compiled(features, compiled, freezing=True)
    return lambda: _predicted(forward, loader)


def petro_train(photos: int, batch: int, compiled: bool, workers: int, resident: bool = False) -> Call:
    """Adam on flipped and turned crops, with a validation each epoch.

    Each process keeps what it has decoded; or, if `resident`, threads decode all the crops onto the device first.
    """
    files, model = inputs.photos(photos), _placed(torch_models.resnet("resnet18", rows.CROP_PX, 1000, rows.CLASSES))
    logits = _compiled(functools.partial(_photo_logits, model), compiled)
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    update = _updater(adam, lambda x, y: functional.cross_entropy(logits(x), y), clip=2.5)
    augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomApply([v2.RandomRotation(5)])])

    def call() -> None:
        crops, known, pin = functools.cache(lambda index: _crops(files[index])), photos * 2 // 3, GPU and not resident
        if resident:
            with ThreadPoolExecutor(joblib.cpu_count()) as pool:
                crops = [x.to(DEVICE) for x in pool.map(_crops, files)].__getitem__
        training = _Mapped(known, lambda index: (augment(crops(index)), index % rows.CLASSES))
        training = _loader(training, batch, workers, pin, shuffle=True)
        validation = _loader(_Mapped(photos - known, lambda i: crops(known + i)), batch if GPU else 4, workers, pin)
        for _ in range(rows.PHOTO_EPOCHS):
            model.train()
            for pair in training:
                update(*(x.to(DEVICE, non_blocking=True) for x in pair))
            model.eval()
            _predicted(logits, validation)

    return call
