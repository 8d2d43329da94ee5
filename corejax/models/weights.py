"""Initial weights: random, or taken over from another network."""

import functools
import math

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from corejax.errors import CorejaxError
from corejax.models.network import Network, Variables


def random_variables(network: Network, seed: int) -> Variables:
    """Fresh variables as NumPy arrays: He-normal convolutions, LeCun-normal dense layers.

    They are drawn on the host, because compiling Flax's initialisers takes longer than a short run. A network with an
    encoder of one's own uses the initialisers that it declares.
    """
    images = jax.ShapeDtypeStruct((2, network.input_px, network.width_px or network.input_px, 3), np.float32)
    if not isinstance(network.arch, str):
        return jax.device_get(
            jax.jit(functools.partial(network.init))(jax.random.key(seed), np.zeros(images.shape, images.dtype))
        )
    rng = np.random.default_rng([seed, 2])

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name != "kernel":
            return np.full(shape, name in ("scale", "var", "layer_scale1", "layer_scale2"), np.float32)
        return rng.standard_normal(shape, np.float32) * math.sqrt((2 if len(shape) == 4 else 1) / math.prod(shape[:-1]))

    shapes = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), images))
    return unflatten_dict({path: draw(path[-1], leaf.shape) for path, leaf in shapes.items()})


def fit_kernel(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A kernel cropped to its centre, or a 1 x 1 kernel padded with zeros, if `shape` asks for it (see `Conv`)."""
    if weights.shape == shape:
        return weights
    if weights.ndim == 4 and shape[0] == 1:
        return weights[len(weights) // 2, len(weights) // 2][None, None]
    if weights.ndim == 4 and len(weights) == 1:
        return np.pad(weights, [(shape[0] // 2,) * 2] * 2 + [(0, 0)] * 2)
    return weights


def transfer(source: Variables, like: Variables, parts: tuple[str, ...] = ("backbone",)) -> Variables:
    """`like`, with these top-level modules taken from `source`."""
    given = flatten_dict(source)
    taken = {path: leaf for path, leaf in flatten_dict(like).items() if path[1] in parts}
    found = {path: fit_kernel(given.get(path, np.empty(0)), leaf.shape) for path, leaf in taken.items()}
    if any(found[path].shape != leaf.shape for path, leaf in taken.items()):
        raise CorejaxError(
            "the initial weights are of another encoder, or an autoencoder's for another `input_px`; give some that fit"
        )
    return unflatten_dict(flatten_dict(like) | found)


def first_filters(network: Network, variables: Variables) -> np.ndarray:
    """The kernel of the encoder's first layer, [k, k, 3, O]."""
    kernel = variables["params"]["backbone"][network.architecture.first_layer]["kernel"]
    side = math.isqrt(kernel.size // (3 * kernel.shape[-1]))
    return kernel.reshape(side, side, 3, -1)
