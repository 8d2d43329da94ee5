"""The networks, losses and batched augmentation, as a PyTorch user would write them."""

import math

import torch
import torchvision
from torch import nn
from torch.nn import functional

from benchmarks.rows import CLASSES, LATENT

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MEAN, _STD, _LUMA = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225], [0.299, 0.587, 0.114]], device=DEVICE)[
    ..., None, None
]
_CONVS = ((3, 96, 11, True), (96, 256, 5, True), (256, 384, 3, False), (384, 384, 3, False), (384, 256, 3, True))


def normalised(images: torch.Tensor) -> torch.Tensor:
    """[N, 3, H, W] from 0 to 1 -> ImageNet's scale."""
    return (images - _MEAN.to(images.device)) / _STD.to(images.device)


def resnet(arch: str, px: int, *head: int) -> nn.Module:
    """torchvision's ResNet, with an MLP of these widths in place of its last layer.

    It is given our saving on 1 x 1 maps, where a kernel needs only its centre, so that both do the same work.
    """
    model, layers = getattr(torchvision.models, arch)(), []
    for block in model.layer4 if px <= 32 else ():
        for name, layer in list(block.named_children()):
            if isinstance(layer, nn.Conv2d) and layer.stride == (1, 1):
                setattr(block, name, nn.Conv2d(layer.in_channels, layer.out_channels, 1, bias=False))
    for width, following in zip((model.fc.in_features, *head), head, strict=False):
        layers += [nn.Linear(width, following), nn.ReLU(True)]
    model.fc = nn.Sequential(*layers[:-1])
    return model


def dinov2(px: int, blocks: int = 12) -> nn.Module:
    """DINOv2-small as transformers has it, with fused attention, and position embeddings for this size."""
    from transformers import Dinov2Config, Dinov2Model

    return Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=blocks, image_size=px))


class Autoencoder(nn.Module):
    """`corejax.models.autoencoder`, layer for layer, with the same saving on 1 x 1 maps."""

    def __init__(self, px: int) -> None:
        super().__init__()
        self.px, self.sizes = px, [-(-px // 4)]
        for *_, pooled in _CONVS:
            self.sizes.append(-(-self.sizes[-1] // 2) if pooled else self.sizes[-1])
        flat, hidden = self.sizes[-1] ** 2 * 256, min(4096, 512 * self.sizes[-1] ** 2)

        def conv(inputs: int, outputs: int, taps: int, size: int, stride: int = 1) -> list[nn.Module]:
            taps = 1 if size == 1 else taps
            layer = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
            return [layer, nn.BatchNorm2d(outputs), nn.ReLU(True)]

        def dense(inputs: int) -> list[nn.Module]:
            pairs = [
                (nn.Linear(n, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(True)) for n in (inputs, hidden)
            ]
            return [*pairs[0], *pairs[1]]

        down = []
        for i, (inputs, outputs, taps, pooled) in enumerate(_CONVS):
            down += conv(inputs, outputs, taps, self.sizes[i], 1 if i else 4) + [nn.MaxPool2d(3, 2, 1)] * pooled
        self.down = nn.Sequential(*down)
        self.middle = nn.Sequential(
            *dense(flat), nn.Linear(hidden, LATENT), *dense(LATENT), nn.Linear(hidden, flat), nn.ReLU(True)
        )
        self.up = nn.ModuleList(
            nn.Sequential(*conv(_CONVS[i][1], _CONVS[i][0], _CONVS[i][2], self.sizes[i])) for i in (4, 3, 2, 1)
        )
        self.up.append(nn.Conv2d(96, 48, 3, padding=1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        n, side = len(images), self.sizes[-1]
        x = self.middle(self.down(images).permute(0, 2, 3, 1).flatten(1)).view(n, side, side, -1).permute(0, 3, 1, 2)
        for i, layer in zip(reversed(range(5)), self.up, strict=True):
            if _CONVS[i][3]:
                x = functional.interpolate(x, scale_factor=2)[..., : self.sizes[i], : self.sizes[i]]
            x = layer(x)
        x = x.unflatten(1, (4, 4, 3)).permute(0, 4, 1, 5, 2, 3).reshape(n, 4 * self.sizes[0], -1, 3)
        return x[:, : self.px, : self.px].permute(0, 3, 1, 2)


def trainee(arch: str, px: int) -> nn.Module:
    """The network of a `step` row."""
    return Autoencoder(px) if arch == "alexnet" else resnet(arch, px, CLASSES)


def step_loss(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss of a `step` row for uint8 images [N, H, W, 3], and the network's output."""
    x = normalised(images.permute(0, 3, 1, 2).to(next(model.parameters()).dtype) / 255)
    output = model(x)
    return functional.mse_loss(output, x) if output.ndim == 4 else functional.cross_entropy(output, labels), output


def nt_xent(z1: torch.Tensor, z2: torch.Tensor) -> torch.Tensor:
    """One matrix and one cross-entropy, which is quicker than lightly's masked form."""
    views = functional.normalize(torch.cat([z1, z2]))
    logits = (views / 0.1) @ views.T
    logits.diagonal().fill_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(z1)))


def affinity_kl(latents: torch.Tensor, positions: torch.Tensor, kernel: str = "gaussian") -> torch.Tensor:
    """With d_max = 1.5, in a form that `torch.compile` fuses into a few passes."""
    ids = torch.arange(len(latents), device=latents.device)
    own, apart = ids[:, None] == ids, sum((x[:, None] - x) ** 2 for x in positions.T.contiguous())
    log_p = (-apart / 4.5 if kernel == "gaussian" else -apart.clamp(max=2.25).log1p()).masked_fill(own, -1e30)
    log_p, lengths = log_p - log_p.logsumexp((0, 1)), (latents**2).sum(1)
    inverse_q = 1 + (lengths[:, None] + lengths - 2 * latents @ latents.T).clamp(min=0)
    p = log_p.clamp(min=-60).exp().masked_fill(own, 0)  # exp is slow where it underflows
    return (p * (log_p + inverse_q.log())).sum() + (1 / inverse_q).masked_fill(own, 0).sum().log()


def clustering_kl(latents: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """For the parity check alone."""
    q = functional.normalize(1 / (1 + torch.cdist(latents, centres) ** 2), p=1)
    return functional.kl_div(q.log(), functional.normalize(q**2 / q.sum(0), p=1).detach(), reduction="batchmean")


def simclr_views(images: torch.Tensor) -> torch.Tensor:
    """uint8 [N, px, px, 3] -> normalised views [N, 3, px, px], each with its own crop, flip, colours and blur."""
    n, px = images.shape[:2]
    area, aspect, left, top, flips, jitters, greys, blurs, sigma, *colour = torch.rand(13, n, device=images.device)
    area = 0.08 + 0.92 * area
    aspect = (1 / area).clamp(max=4 / 3) ** (2 * aspect - 1)
    width, height, zero = (area * aspect).sqrt(), (area / aspect).sqrt(), torch.zeros_like(area)
    crops = [
        width * (flips - 0.5).sign(),
        zero,
        (2 * left - 1) * (1 - width),
        zero,
        height,
        (2 * top - 1) * (1 - height),
    ]
    grid = functional.affine_grid(torch.stack(crops, 1).view(n, 2, 3), (n, 3, px, px), align_corners=False)
    x = functional.grid_sample(images.permute(0, 3, 1, 2) / 255, grid, padding_mode="border", align_corners=False)

    bright, contrast, saturation, hue = ((2 * c - 1).mul(jitters < 0.8).view(n, 1, 1, 1) for c in colour)
    luma = (x * _LUMA).sum(1, keepdim=True)
    turned = (x.roll(1, 1) - x.roll(-1, 1)) / math.sqrt(3)  # the colour, a quarter turn about grey
    chroma = (x - luma) * (0.4 * math.pi * hue).cos() + turned * (0.4 * math.pi * hue).sin()
    x, mean = luma + chroma * (1 + 0.8 * saturation) * (greys >= 0.2).view(n, 1, 1, 1), luma.mean((2, 3), keepdim=True)
    x = ((mean + (x - mean) * (1 + 0.8 * contrast)) * (1 + 0.8 * bright)).clamp(0, 1)

    places = torch.arange(px, device=x.device)
    sigma = torch.where(blurs < 0.5, (0.1 + 1.9 * sigma) * px / 224, 1e-3).view(n, 1, 1, 1)
    blur = (-0.5 * ((places[:, None] - places) / sigma) ** 2).clamp(min=-30).softmax(-1)
    return normalised(blur @ x @ blur.mT).contiguous(memory_format=torch.channels_last)
