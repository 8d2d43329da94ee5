"""Compiling a function of a network, in the precision and with the options that are fastest on this device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from corejax import hardware
from corejax.models.network import Network


class Program:
    """`jax.jit` for a function whose first argument is a network, or an objective that holds one.

    On a CPU, bfloat16 is only fast with certain options, which in turn only suit our own layers. So it is chosen
    here, for a built-in network with no `dtype`, and a network that is applied anywhere else keeps float32.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], **jit_options: Any) -> None:
        self.function = function
        self._plain, self._wide, self._onednn = (
            jax.jit(function, compiler_options=options | more, **jit_options)
            for more in ({}, hardware.WIDE_VECTORS, hardware.WIDE_VECTORS | hardware.THROUGH_ONEDNN)
        )

    def _chosen(self, first: Any) -> tuple[Any, Any]:
        """The jitted function, and the first argument in its precision."""
        network = getattr(first, "network", first)
        is_ours = isinstance(network, Network) and isinstance(network.arch, str)
        if not (
            is_ours and jnp.dtype(network.dtype or jnp.bfloat16) == jnp.bfloat16 and hardware.prefers_bfloat16_on_cpu()
        ):
            return self._plain, first
        reduced = network.clone(dtype=jnp.bfloat16)
        jitted = self._onednn if network.architecture.is_convolutional else self._wide
        return jitted, reduced if first is network else dataclasses.replace(first, network=reduced)

    def __call__(self, first: Any, *rest: Any) -> Any:
        jitted, first = self._chosen(first)
        return jitted(first, *rest)

    def lower(self, first: Any, *rest: Any) -> jax.stages.Lowered:
        """As for any jitted function."""
        jitted, first = self._chosen(first)
        return jitted.lower(first, *rest)
