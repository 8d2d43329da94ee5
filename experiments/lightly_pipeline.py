"""SimCLR from ImageNet weights, as a user of lightly would write it. It needs the `bench` extra.

It is eager, as compiling would take longer than it saves, and under autocast where the CPU has bfloat16.
"""

import numpy as np
import timm
import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch.nn import functional
from torchvision.transforms import Normalize

_BATCH_SIZE = 128


def embeddings(patches: np.ndarray, px: int, epochs: int) -> np.ndarray:
    """ResNet-18's 512 features for uint8 patches [N, H, W, 3], at an input of `px`, after training on them."""
    torch.manual_seed(0)
    backbone = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
    model = torch.nn.Sequential(backbone, SimCLRProjectionHead(512, 512, 128)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(epochs * (len(patches) // _BATCH_SIZE), 1))
    transform, criterion = SimCLRTransform(px), NTXentLoss(0.1)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
    for _ in range(epochs):
        for ids in torch.utils.data.BatchSampler(torch.randperm(len(patches)).tolist(), _BATCH_SIZE, drop_last=True):
            views = torch.stack([view for i in ids for view in transform(Image.fromarray(patches[i]))])
            optimiser.zero_grad()
            with autocast:
                projections = model(views.contiguous(memory_format=torch.channels_last))
            criterion(*projections.float().view(_BATCH_SIZE, 2, -1).unbind(1)).backward()
            optimiser.step()
            schedule.step()
    normalise = Normalize(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"])
    batches = torch.tensor(patches).permute(0, 3, 1, 2).split(256)
    with torch.no_grad(), autocast:
        resized = (functional.interpolate(x / 255, px, mode="bilinear") for x in batches)
        return torch.cat([backbone.eval()(normalise(x)) for x in resized]).float().numpy()
