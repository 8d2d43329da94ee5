"""The built-in encoders. To add one, write its module and give it an entry here, and its name to the settings."""

from dataclasses import dataclass

import flax.linen as nn

from corejax.errors import CorejaxError
from corejax.models.autoencoder import AlexNet
from corejax.models.dinov2 import TOKEN_PX, TORCH_RENAMES, DinoV2
from corejax.models.resnet import ResNet


@dataclass(frozen=True)
class Architecture:
    """An encoder, and all that the rest of corejax needs to know of it. The defaults suit any module.

    The module is called as `module(images, train)` on normalised images [N, H, W, 3]. It returns features [N, D], or a
    list of such, one for each stage. The last stage feeds the head.
    """

    module: nn.Module
    patch_stages: tuple[int, ...] = ()  # those that a patch's embedding joins (default: all)
    photo_stages: tuple[int, ...] = ()  # likewise, for a thin section's frozen features
    published: tuple[str, str] | None = None  # its weights' repository on Hugging Face, and their revision
    torch_renames: tuple[tuple[str, str], ...] = ()  # regular expressions from our variables' names to PyTorch's
    is_torchvision: bool = False  # whether torchvision has this model, so that it can be exported and fine-tuned
    is_convolutional: bool = True
    has_decoder: bool = False
    first_layer: str = "conv1"
    input_step_px: int = 16  # by default, the input's side is a multiple of this
    least_input_px: int = 32
    cpu_chunks: int = 8  # cache-sized chunks in a CPU's batch; a convolutional network's last kernels need many images

    def input_px(self, patch_px: int) -> int:
        """The default size of the input: the patch's own, rounded to a size that tiles well."""
        return max(self.input_step_px * round(patch_px / self.input_step_px), self.least_input_px)


_RESNET_PATCH_STAGES = (0, 1, 2, 3)  # the last one learns to ignore what differs between neighbours, such as a vein

ARCHITECTURES = {
    "resnet18": Architecture(
        ResNet((2, 2, 2, 2)),
        patch_stages=_RESNET_PATCH_STAGES,
        photo_stages=(0, 1, 2, 3),
        published=("timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807"),
        is_torchvision=True,
    ),
    "resnet50": Architecture(
        ResNet((3, 4, 6, 3), bottleneck=True),
        patch_stages=_RESNET_PATCH_STAGES,
        photo_stages=(3,),
        published=("timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"),
        is_torchvision=True,
    ),
    "dinov2": Architecture(
        DinoV2(),
        patch_stages=(2, 5, 8, 12),  # the mean token of three blocks, and the class token
        photo_stages=(5, 6),  # the middle blocks describe texture best
        published=("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
        torch_renames=TORCH_RENAMES,
        is_convolutional=False,
        first_layer="projection",
        input_step_px=TOKEN_PX,
        least_input_px=4 * TOKEN_PX,
        cpu_chunks=2,
    ),
    "alexnet": Architecture(AlexNet(), has_decoder=True),
}


def architecture_of(arch: str | nn.Module) -> Architecture:
    """A built-in encoder by its name, or a module of one's own."""
    if isinstance(arch, nn.Module):
        return Architecture(arch)
    if not isinstance(arch, str) or arch not in ARCHITECTURES:
        raise CorejaxError(
            f"`arch` is {arch!r}: give an instance of a Flax Linen module, or one of {', '.join(ARCHITECTURES)}"
        )
    return ARCHITECTURES[arch]
