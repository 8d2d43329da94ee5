"""From equal weights and inputs, the same outputs, loss and gradients: `python -m benchmarks.parity`.

PyTorch in float64 is the truth. Its own float32 error stands beside ours, because a network's gradient jumps
wherever rounding flips a ReLU or the winner of a pool.
"""

import copy
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import nn

from benchmarks import inputs, ours, peers, rows, torch_models
from corejax import losses
from corejax.models.weights import random_variables, torch_name

Errors = dict[str, list[float]]  # for each quantity, the relative error of our float32 and of PyTorch's
LIMITS = {"output": 1e-3, "loss": 1e-4, "gradient": 1e-4, "weight gradient": 0.05, "classes": 0}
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


def network(arch: str, px: int, batch: int) -> Errors:
    """The objective of a `step` row, with batch statistics."""
    objective, model = ours.trainee(arch, px, jnp.float32), torch_models.trainee(arch, px)
    variables, key = random_variables(objective.network, 0), jax.random.key(0)
    data = {"images": inputs.images(batch, px), "labels": inputs.labels(batch)}
    for parameter, values in zip(model.parameters(), _as_torch(variables["params"], model), strict=True):
        parameter.data.copy_(torch.tensor(values).view_as(parameter))

    @jax.jit
    def in_jax(variables: Any, data: Any) -> Any:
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
            "output": [output],
            "loss": [loss],
            "weight gradient": torch.autograd.grad(loss, list(model.parameters())),
        }

    with jax.default_matmul_precision("highest"):
        output, loss, gradient = jax.device_get(in_jax(variables, data))
    found = {"output": [output], "loss": [loss], "weight gradient": _as_torch(gradient, model)}
    return _errors(in_torch(copy.deepcopy(model).double()), found, in_torch(model))


def loss(our_loss: Callable, their_loss: Callable, learned: Sequence[np.ndarray], *fixed: np.ndarray) -> Errors:
    """A loss, and its gradient in the `learned` arguments."""

    def in_torch(dtype: torch.dtype) -> dict[str, Any]:
        tensors = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in learned]
        value = their_loss(*tensors, *(torch.tensor(x, dtype=dtype) for x in fixed))
        return {"loss": [value], "gradient": torch.autograd.grad(value, tensors)}

    value, gradient = jax.value_and_grad(lambda learned: our_loss(*learned, *fixed))(list(learned))
    return _errors(in_torch(torch.float64), {"loss": [value], "gradient": gradient}, in_torch(torch.float32))


def _affinity(kernel: str) -> Errors:
    ours = functools.partial(losses.affinity_kl, d_max=1.5, kernel=kernel)
    theirs = functools.partial(torch_models.affinity_kl, kernel=kernel)
    return loss(ours, theirs, [inputs.normal(1500, rows.LATENT)], inputs.positions(750))


CHECKS: dict[str, Callable[[], Errors]] = {
    "nt-xent": lambda: loss(losses.nt_xent, torch_models.nt_xent, inputs.normal(2, 750, rows.PROJECTION)),
    "affinity-kl, gaussian": lambda: _affinity("gaussian"),
    "affinity-kl, student": lambda: _affinity("student"),
    "clustering-kl": lambda: loss(
        losses.clustering_kl, torch_models.clustering_kl, np.split(inputs.normal(512, 16), [500])
    ),
    "resnet18": lambda: network("resnet18", 100, 32),
    "resnet18 at 32 px": lambda: network("resnet18", 32, 128),
    "resnet50": lambda: network("resnet50", 64, 16),
    "alexnet": lambda: network("alexnet", 50, 32),
    "svm": lambda: {"classes": [float(np.mean(ours.svm(3000)() != peers.svm(3000)())), 0.0]},
}


def faults(results: dict[str, Errors]) -> list[str]:
    """The checks that fail."""
    return [
        f"{check}: the {name} is off by {errors[0]:.1e}"
        for check, found in results.items()
        for name, errors in found.items()
        if not errors[0] <= LIMITS[name]
    ]


if __name__ == "__main__":
    results = {name: check() for name, check in CHECKS.items()}
    print(json.dumps(results))
    if failed := faults(results):
        raise SystemExit("\n".join(failed))
