"""An encoder's weights in and out of .safetensors files, under the names that torchvision and timm use."""

import errno
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from corejax.errors import CorejaxError
from corejax.io.files import PathLike, replacing
from corejax.models.network import Network, Variables
from corejax.models.weights import fit_kernel, random_variables, transfer

_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_FULL_SIZE_PX = 224  # no kernel is cropped at this size
_WITHOUT_DOWNLOAD = "fetch its model.safetensors elsewhere and pass it to `init`, or use `init` random"


def published_file(network: Network, offline: str = _WITHOUT_DOWNLOAD) -> Path:
    """torchvision's ImageNet weights, or DINOv2's own, downloaded from Hugging Face the first time.

    `offline` says what else to do, if that fails.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if not network.architecture.published:
        raise CorejaxError("this encoder has no published weights; give `init` random, or a run that trained it")
    (repository, revision), name = network.architecture.published, "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            raise CorejaxError(
                f"cannot keep {repository} in {error.filename or 'the cache'} ({error.strerror});"
                " set HF_HOME to a folder that you can write to"
            ) from error
        raise CorejaxError(
            f"cannot download {repository} from huggingface.co ({type(error).__name__}); connect, or {offline}"
        ) from error


def torch_name(path: tuple[str, ...], renames: Sequence[tuple[str, str]] = ()) -> str:
    """What PyTorch calls the variable at this path within the encoder."""
    name = ".".join([*path[:-1], _TORCH_NAMES.get(path[-1], path[-1])])
    for ours, theirs in renames:
        name = re.sub(ours, theirs, name)
    return re.sub(r"_(?=\d)", ".", name)


def _torch_names(network: Network, variables: Variables) -> dict[tuple[str, ...], str]:
    renames = network.architecture.torch_renames
    return {path: torch_name(path[2:], renames) for path in flatten_dict(variables) if path[1] == "backbone"}


def _from_torch_layout(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if tensor.ndim != 4:
        return tensor.T if tensor.ndim == 2 else tensor
    kernel = tensor.transpose(2, 3, 1, 0)
    return kernel.reshape(-1, kernel.shape[-1]) if len(shape) == 2 else fit_kernel(kernel, shape)


def from_state_dict(network: Network, tensors: dict[str, np.ndarray], like: Variables, origin: object) -> Variables:
    """`like`, with the encoder of a PyTorch state dict. `origin` names the dict in messages."""
    variables, names = flatten_dict(like), _torch_names(network, like)
    for path, name in names.items():
        shape = variables[path].shape
        variables[path] = np.ascontiguousarray(_from_torch_layout(tensors.get(name, np.empty(0)), shape), np.float32)
        if variables[path].shape != shape:
            raise CorejaxError(f"{origin}: {name} is missing or has another shape; give weights that fit `arch`")
    if any(re.fullmatch(r"layer.*\.running_mean", name) for name in set(tensors) - set(names.values())):
        raise CorejaxError(f"{origin}: these weights are of a deeper network; give weights that fit `arch`")
    return unflatten_dict(variables)


def load_safetensors(network: Network, path: PathLike, like: Variables) -> Variables:
    """`like`, with its encoder read from the file of a torchvision or timm ResNet, or of Hugging Face's DINOv2."""
    try:
        return from_state_dict(network, safetensors.numpy.load_file(path), like, path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise CorejaxError(f"{path} is not a float .safetensors file ({error}); save the weights as one") from None


def save_safetensors(network: Network, variables: Variables, path: PathLike) -> None:
    """Write a ResNet as torchvision's state dict, without `fc`. The metadata says how to prepare its input."""
    if not network.architecture.is_torchvision:
        raise CorejaxError(f"only a ResNet can be exported, and this encoder is {network.describe()['arch']}")
    full_size = transfer(variables, random_variables(Network(network.arch, _FULL_SIZE_PX), 0))
    arrays, tensors = flatten_dict(full_size), {}
    for key, name in _torch_names(network, full_size).items():
        tensors[name] = np.ascontiguousarray(arrays[key].transpose(3, 2, 0, 1) if key[-1] == "kernel" else arrays[key])
        if key[-1] == "mean":
            tensors[name.replace("running_mean", "num_batches_tracked")] = np.array(0, np.int64)
    inputs = {name: json.dumps(getattr(network, name)) for name in ("input_px", "mean", "std")}
    metadata = {"format": "pt", "producer": "corejax", "arch": str(network.arch), **inputs}
    with replacing(Path(path)) as file:
        file.write(safetensors.numpy.save(tensors, metadata))
