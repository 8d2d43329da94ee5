"""Starting weights: random, or from a torchvision-style .safetensors file such as ImageNet's."""

import math
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from corejax.errors import CorejaxError
from corejax.models.network import Network, Variables

PUBLISHED = {  # the repository on Hugging Face, and the revision that our figures were measured with
    "resnet18": ("timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807"),
    "resnet50": ("timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"),
    "dinov2": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}

_DINOV2_NAMES = [
    (r"^(?=cls_token|position_embeddings)", "embeddings."),
    (r"^(?=projection)", "embeddings.patch_embeddings."),
    (r"^(?=layer_)", "encoder."),
    (r"(?=query|key|value)", "attention.attention."),
    (r"output", "attention.output.dense"),
    (r"(?=fc\d)", "mlp."),
    (r"(?<=layer_scale\d)", ".lambda1"),
]


def random_variables(network: Network, seed: int) -> Variables:
    """Fresh variables as NumPy arrays: He-normal convolutions, LeCun-normal dense layers.

    They are drawn on the host, because compiling Flax's own initialisers takes longer than a short run.
    """
    images = jax.ShapeDtypeStruct((2, network.input_px, network.width_px or network.input_px, 3), np.float32)
    rng = np.random.default_rng([seed, 2])

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name != "kernel":
            return np.full(shape, name in ("scale", "var", "layer_scale1", "layer_scale2"), np.float32)
        return rng.standard_normal(shape, np.float32) * math.sqrt((2 if len(shape) == 4 else 1) / math.prod(shape[:-1]))

    shapes = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), images))
    return unflatten_dict({path: draw(path[-1], leaf.shape) for path, leaf in shapes.items()})


def imagenet_file(arch: str) -> Path:
    """torchvision's ImageNet weights, or DINOv2's own, downloaded from Hugging Face the first time."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    (repository, revision), name = PUBLISHED[arch], "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise CorejaxError(
            f"cannot download {repository} from huggingface.co ({type(error).__name__});"
            f" connect, or fetch its {name} elsewhere and pass it to --init, or use --init random"
        ) from error


def _fitted(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A kernel cut to its centre tap, or a centre tap ringed with zeros, where `shape` asks (see `Conv`)."""
    if weights.ndim == 4 and shape[0] == 1:
        return weights[len(weights) // 2, len(weights) // 2][None, None]
    if weights.ndim == 4 and len(weights) == 1:
        return np.pad(weights, [(shape[0] // 2,) * 2] * 2 + [(0, 0)] * 2)
    return weights


def torch_name(path: tuple[str, ...], is_dinov2: bool = False) -> str:
    """What PyTorch calls one of the backbone's variables."""
    name = ".".join([*path[:-1], _TORCH_NAMES.get(path[-1], path[-1])])
    for ours, theirs in _DINOV2_NAMES if is_dinov2 else []:
        name = re.sub(ours, theirs, name)
    return re.sub(r"_(?=\d)", ".", name)


def backbone_from_torch(tensors: dict[str, np.ndarray], like: Variables, origin: object) -> Variables:
    """`like`, with the backbone of a torchvision or timm ResNet, or of Hugging Face's DINOv2."""
    found: dict[Any, np.ndarray] = {}
    for path, leaf in flatten_dict(like).items():
        if path[1] == "backbone":
            name = torch_name(path[2:], "cls_token" in like["params"]["backbone"])
            tensor = tensors.get(name, np.empty(0))
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T if tensor.ndim == 2 else tensor
            tensor = tensor.reshape(-1, tensor.shape[-1]) if (tensor.ndim, leaf.ndim) == (4, 2) else tensor
            found[path] = np.ascontiguousarray(_fitted(tensor, leaf.shape), np.float32)
            if found[path].shape != leaf.shape:
                raise CorejaxError(f"{origin}: {name} is missing or has another shape; give weights that fit --arch")
    if sum(name.startswith("layer") and name.endswith(".running_mean") for name in tensors) >= len(found) // 5:
        raise CorejaxError(f"{origin}: these weights are of a deeper network; give weights that fit --arch")
    return unflatten_dict(flatten_dict(like) | found)


def load_safetensors(path: Path, like: Variables) -> Variables:
    """`like`, with its backbone read from a file."""
    try:
        return backbone_from_torch(load_file(path), like, path)
    except (SafetensorError, TypeError) as error:
        raise CorejaxError(f"{path} is not a float .safetensors file ({error}); save the weights as one") from None


def transfer(source: Variables, like: Variables, parts: tuple[str, ...] = ("backbone",)) -> Variables:
    """`like`, with these top-level modules taken from `source`."""
    given = flatten_dict(source)
    taken = {path: leaf for path, leaf in flatten_dict(like).items() if path[1] in parts}
    found = {path: _fitted(given.get(path, np.empty(0)), leaf.shape) for path, leaf in taken.items()}
    if any(found[path].shape != leaf.shape for path, leaf in taken.items()):
        raise CorejaxError("the starting weights are an autoencoder's for another input size; give the same --input-px")
    return unflatten_dict(flatten_dict(like) | found)
