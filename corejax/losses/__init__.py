"""Losses as array functions. They sum in float32, and run under `jit`, `pmap` and `shard_map`."""

from corejax.losses.affinity import affinity_kl
from corejax.losses.clustering import clustering_kl
from corejax.losses.contrastive import nt_xent

__all__ = ["affinity_kl", "clustering_kl", "nt_xent"]
