"""From equal weights and inputs, the same outputs, loss and gradients.

PyTorch in float64 is the truth. Its own error at our precision stands beside ours, because a network's gradient jumps
wherever rounding flips a ReLU or the winner of a pool.
"""

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import nn

from benchmarks import host_peers, inputs, ours, rows, torch_models
from corejax import losses
from corejax.models.network import Network
from corejax.models.torch_weights import from_state_dict, load_safetensors, torch_name
from corejax.models.weights import random_variables
from corejax.training import inference
from corejax.training.programs import Program

Errors = dict[str, list[float]]  # for each quantity, the relative error of ours and of PyTorch's at that precision
LIMITS = {"output": 1e-3, "loss": 1e-4, "gradient": 1e-4, "weight gradient": 0.05, "classes": 0}
_BFLOAT16_ROUNDING = 2**-8
_AUTOENCODER_ORDER = (
    [f"backbone/{kind}_{i}" for i in range(5) for kind in ("Conv", "BatchNorm")]
    + ["backbone/Dense_0", "backbone/BatchNorm_5", "backbone/Dense_1", "backbone/BatchNorm_6", "latent"]
    + [f"decoder/{name}" for name in ("Dense_1", "BatchNorm_0", "Dense_2", "BatchNorm_1", "Dense_0")]
    + [f"decoder/{name}" for i in range(4) for name in (f"Conv_{i}", f"BatchNorm_{i + 2}")]
    + ["decoder/Conv_4"]
)


def _errors(truth: dict[str, Sequence[Any]], *candidates: dict[str, Sequence[Any]]) -> Errors:
    def flat(arrays: Sequence[Any]) -> np.ndarray:
        return np.concatenate([np.ravel(x.detach() if torch.is_tensor(x) else x) for x in arrays]).astype(float)

    return {
        name: [float(np.linalg.norm(flat(c[name]) - flat(true)) / np.linalg.norm(flat(true))) for c in candidates]
        for name, true in truth.items()
    }


def _as_torch(params: Any, model: nn.Module) -> list[np.ndarray]:
    """Our parameters, in the order and layout of the model's."""
    leaves = flatten_dict(params)
    if isinstance(model, torch_models.Autoencoder):
        order = sorted(leaves, key=lambda path: (_AUTOENCODER_ORDER.index("/".join(path[:-1])), path[-1] == "bias"))
    else:
        named = {
            torch_name(path[1:]) if path[0] == "backbone" else f"fc.0.{torch_name(path[1:])}": path for path in leaves
        }
        order = [named[name] for name, _ in model.named_parameters()]
    return [np.transpose(leaves[path], (3, 2, 0, 1) if leaves[path].ndim == 4 else None) for path in order]


def _copy(params: Any, model: nn.Module) -> None:
    for parameter, values in zip(model.parameters(), _as_torch(params, model), strict=True):
        parameter.data.copy_(torch.tensor(values).view_as(parameter))


def _precision(dtype: str) -> Any:
    """Our float32 is true float32 on a GPU too, and PyTorch's bfloat16 is its autocast."""
    stack = contextlib.ExitStack()
    stack.enter_context(jax.default_matmul_precision("highest" if dtype == "float32" else "default"))
    stack.enter_context(torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"))
    return stack


def network(arch: str, px: int, batch: int, dtype: str = "float32") -> Errors:
    """The objective of a `step` row, with batch statistics."""
    objective, model = ours.trainee(arch, px, dtype), torch_models.trainee(arch, px)
    variables, key = random_variables(objective.network, 0), jax.random.key(0)
    data = {"images": inputs.images(batch, px), "labels": inputs.labels(batch)}
    _copy(variables["params"], model)

    @functools.partial(Program, options={}, static_argnums=0)
    def in_jax(objective: Any, variables: Any, data: Any) -> Any:
        loss, gradient = jax.value_and_grad(lambda p: objective(variables | {"params": p}, data, key)[0])(
            variables["params"]
        )
        output, net = objective.forward(variables, data["images"], key)[1].head, objective.network
        if output.ndim == 4:
            output = ((output - jnp.array(net.mean)) / jnp.array(net.std)).transpose(0, 3, 1, 2)
        return output, loss, gradient

    def in_torch(model: nn.Module) -> dict[str, Any]:
        loss, output = torch_models.step_loss(model, torch.tensor(data["images"]), torch.tensor(data["labels"]).long())
        return {
            "output": [output.double()],
            "loss": [loss.double()],
            "weight gradient": torch.autograd.grad(loss, list(model.parameters())),
        }

    with _precision(dtype):
        (output, loss, gradient), theirs = jax.device_get(in_jax(objective, variables, data)), in_torch(model)
    found = {"output": [output], "loss": [loss], "weight gradient": _as_torch(gradient, model)}
    return _errors(in_torch(copy.deepcopy(model).double()), found, theirs)


def features(arch: str, px: int, dtype: str) -> Errors:
    """Inference, where we fold batch norm into the kernels and fuse attention."""
    torch.manual_seed(0)
    is_dinov2, images = arch == "dinov2", inputs.images(8, px)
    network = Network(arch, px, stages=(-1,), dtype=dtype)
    variables = random_variables(network, 0)
    if is_dinov2:
        model, read = torch_models.dinov2(518), lambda output: output.pooler_output
        with tempfile.TemporaryDirectory() as folder:  # its files keep the published names, and its modules do not
            model.save_pretrained(folder)
            variables = load_safetensors(network, Path(folder, "model.safetensors"), variables)
    else:
        model, read = torch_models.resnet(arch, px), lambda output: output
        for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
            for values, low in [
                (norm.weight.data, -1),
                (norm.bias.data, 0),
                (norm.running_mean, -1),
                (norm.running_var, 0.5),
            ]:
                values.uniform_(low, 1)
        variables = from_state_dict(
            network, {name: x.numpy() for name, x in model.state_dict().items()}, variables, arch
        )

    @torch.no_grad()
    def in_torch(model: nn.Module) -> dict[str, Any]:
        x = torch.tensor(images).permute(0, 3, 1, 2).to(next(model.parameters()).dtype) / 255
        return {"output": [read(model.eval()(torch_models.normalised(x))).double()]}

    with _precision(dtype):
        found, theirs = {"output": [inference.forward(network, "embedding", variables, images)]}, in_torch(model)
    return _errors(in_torch(model.double()), found, theirs)


def loss(
    our_loss: Callable, their_loss: Callable, learned: Sequence[np.ndarray], *fixed: np.ndarray, dtype: str = "float32"
) -> Errors:
    """A loss, and its gradient in the `learned` arguments, which have this type."""
    learned = [jnp.asarray(x, dtype) for x in learned]

    def in_torch(dtype: torch.dtype) -> dict[str, Any]:
        tensors = [torch.tensor(np.asarray(x, float), dtype=dtype, requires_grad=True) for x in learned]
        value = their_loss(*tensors, *(torch.tensor(x, dtype=torch.promote_types(dtype, torch.float32)) for x in fixed))
        return {"loss": [value.double()], "gradient": [x.double() for x in torch.autograd.grad(value, tensors)]}

    value, gradient = jax.value_and_grad(lambda learned: our_loss(*learned, *fixed))(learned)
    return _errors(in_torch(torch.float64), {"loss": [value], "gradient": gradient}, in_torch(getattr(torch, dtype)))


def _nt_xent(dtype: str = "float32") -> Errors:
    return loss(losses.nt_xent, torch_models.nt_xent, inputs.normal(2, 750, rows.PROJECTION), dtype=dtype)


def _affinity(kernel: str, dtype: str = "float32") -> Errors:
    ours = functools.partial(losses.affinity_kl, d_max=1.5, kernel=kernel)
    theirs = functools.partial(torch_models.affinity_kl, kernel=kernel)
    return loss(ours, theirs, [inputs.normal(1500, rows.LATENT)], inputs.positions(750), dtype=dtype)


CHECKS: dict[str, Callable[[], Errors]] = {
    "nt-xent": _nt_xent,
    "affinity-kl, gaussian": lambda: _affinity("gaussian"),
    "affinity-kl, student": lambda: _affinity("student"),
    "clustering-kl": lambda: loss(
        losses.clustering_kl, torch_models.clustering_kl, np.split(inputs.normal(512, 16), [500])
    ),
    "resnet18": lambda: network("resnet18", 100, 32),
    "resnet18 at 32 px": lambda: network("resnet18", 32, 128),
    "resnet50": lambda: network("resnet50", 64, 16),
    "alexnet": lambda: network("alexnet", 50, 32),
    "svm": lambda: {"classes": [float(np.mean(ours.svm(3000)() != host_peers.svm(3000)())), 0.0]},
    "nt-xent, bfloat16": lambda: _nt_xent("bfloat16"),
    "affinity-kl, bfloat16": lambda: _affinity("gaussian", "bfloat16"),
    "resnet18, bfloat16": lambda: network("resnet18", 100, 32, "bfloat16"),
    "alexnet, bfloat16": lambda: network("alexnet", 50, 32, "bfloat16"),
    "inference, resnet18, bfloat16": lambda: features("resnet18", 100, "bfloat16"),
    "inference, dinov2, bfloat16": lambda: features("dinov2", 98, "bfloat16"),
}


def faults(results: dict[str, Errors]) -> list[str]:
    """The checks that fail. In bfloat16, our error may be up to twice PyTorch's own."""
    return [
        f"{check}: the {name} is off by {errors[0]:.1e}"
        for check, found in results.items()
        for name, errors in found.items()
        if not errors[0] <= (max(2 * errors[1], _BFLOAT16_ROUNDING) if "bfloat16" in check else LIMITS[name])
    ]
