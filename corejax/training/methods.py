"""The ways to pretrain: GeoCLR, SimCLR, LGA and AE."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from corejax.augment import Augment
from corejax.errors import CorejaxError
from corejax.models.network import Network
from corejax.settings.training import PretrainSettings
from corejax.training.objectives import Contrastive, Objective, Reconstruction


@dataclass(frozen=True)
class Method:
    """A way to pretrain an encoder.

    With a `partner`, a batch holds "images" [B, 2, H, W, 3] and "positions" [B, 2, K]: each anchor, and then a random
    neighbour or the anchor again. With none, it holds "images" [B, H, W, 3].
    """

    objective: Callable[[Network, Augment], Objective]  # such as a subclass of `Objective`
    partner: Literal["neighbour", "itself"] | None = "neighbour"
    head: tuple[int, ...] = (512, 128)  # the widths of the projection head
    decoder: bool = False  # whether the head reconstructs the image instead
    name: str = "own"  # in messages and curves


def method_for(settings: PretrainSettings) -> Method:
    """The method that the settings name, or hold."""
    if isinstance(settings.method, Method):
        return settings.method
    if not isinstance(settings.method, str):
        raise CorejaxError("`method` is not a name or a Method; wrap an objective, as in Method(MyObjective)")
    contrastive = functools.partial(Contrastive, temperature=settings.temperature, frozen_stages=settings.frozen_stages)
    plain = functools.partial(Reconstruction, d_max=settings.radius, kernel=settings.kernel)
    guided = functools.partial(plain, affinity_weight=settings.affinity_weight)
    methods = [
        Method(contrastive, name="geoclr"),
        Method(contrastive, partner="itself", name="simclr"),
        Method(guided, head=(), decoder=True, name="lga"),
        Method(plain, partner=None, head=(), decoder=True, name="ae"),
    ]
    return next(method for method in methods if method.name == settings.method)
