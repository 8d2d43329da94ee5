"""GeoCLR, SimCLR, LGA and AE: the network, batches and objective of each."""

import dataclasses
from pathlib import Path

import grain
import numpy as np

from corejax.augment import AUGMENTATIONS
from corejax.data.neighbours import Neighbours
from corejax.data.pipelines import pair_batches, shuffled_batches
from corejax.errors import CorejaxError
from corejax.models.dinov2 import TOKEN_PX
from corejax.models.network import Network, Variables
from corejax.settings import AUTOENCODERS, MOST_STEPS_ON_CPU, PretrainSettings
from corejax.training import inference
from corejax.training.loop import train
from corejax.training.objectives import Contrastive, Objective, Reconstruction
from corejax.training.optimisers import Optimiser
from corejax.training.schedule import device_batch_size
from corejax.training.trained import Trained

_PROJECTION = (512, 128)
_RESNET_STAGES = (0, 1, 2, 3)  # the last one learns to ignore what differs between neighbours, such as a vein
_DINOV2_STAGES = (2, 5, 8, 12)  # the mean token of three blocks, and the class token
_FEWEST_TOKENS = 4  # across a patch
_CLUSTERED_SAMPLE = 20_000


def network_for(settings: PretrainSettings, patch_px: int) -> Network:
    """The network that these settings train."""
    if settings.arch == "dinov2":
        tokens = max(round(patch_px / TOKEN_PX), _FEWEST_TOKENS)
        return Network("dinov2", settings.input_px or tokens * TOKEN_PX, stages=_DINOV2_STAGES)
    head = () if settings.method in AUTOENCODERS else _PROJECTION
    return Network(
        settings.arch,
        settings.input_side(patch_px),
        settings.latent_size,
        head,
        stages=() if settings.latent_size else _RESNET_STAGES,
    )


def objective_for(settings: PretrainSettings, network: Network) -> Objective:
    """The method's objective, without the clustering term."""
    augmentation = AUGMENTATIONS[settings.augmentation]
    if settings.method not in AUTOENCODERS:
        return Contrastive(network, augmentation, settings.temperature)
    weight = settings.affinity_weight if settings.method == "lga" else 0.0
    return Reconstruction(network, augmentation, weight, settings.radius, settings.kernel)


def optimiser_for(settings: PretrainSettings, batch_size: int, steps: int) -> Optimiser:
    """Warm-up and then cosine decay. SGD's rate scales with the batch."""
    rate = settings.learning_rate * (batch_size / 256 if settings.optimiser == "sgd" else 1)
    return Optimiser(settings.optimiser, rate, steps, settings.weight_decay)


def batches_for(
    settings: PretrainSettings, positions: np.ndarray, most_steps: int = MOST_STEPS_ON_CPU
) -> tuple[grain.MapDataset, int]:
    """The method's batches, and how many anchors each holds."""
    size = device_batch_size(settings.batch_size, len(positions))
    schedule = size, settings.total_steps(len(positions), size, most_steps), settings.seed
    if settings.method == "ae":
        return shuffled_batches(len(positions), *schedule, lambda ids, _: {"ids": ids}), size
    if settings.shuffle_positions:
        positions = np.random.default_rng([settings.seed, 3]).permutation(positions)
    neighbours = None if settings.method == "simclr" else Neighbours.within(positions, settings.radius)
    if neighbours and not len(neighbours.ids) and settings.radius < 1:
        raise CorejaxError(
            f"--radius {settings.radius:g} reaches no neighbour: it counts patch widths, so use 1 or more"
        )
    return pair_batches(positions, neighbours, *schedule), size


def _with_centres(network: Network, variables: Variables, patches: np.ndarray, settings: PretrainSettings) -> Variables:
    from sklearn.cluster import KMeans

    latents = inference.apply(network, variables, patches[:: -(-len(patches) // _CLUSTERED_SAMPLE)], "embedding")
    centres = KMeans(min(settings.clusters, len(latents)), random_state=settings.seed).fit(latents).cluster_centers_
    return variables | {"params": variables["params"] | {"centres": centres.astype(np.float32)}}


def pretrain_network(
    network: Network,
    variables: Variables,
    patches: np.ndarray,
    positions: np.ndarray,
    settings: PretrainSettings,
    folder: Path | None = None,
    most_steps: int = MOST_STEPS_ON_CPU,
) -> Trained:
    """Train on uint8 patches [N, px, px, 3] at positions [N, K] in patch widths, with checkpoints in `folder`."""
    objective = objective_for(settings, network)
    batches, size = batches_for(settings, positions, most_steps)
    plain_steps = len(batches) * 3 // 4 if settings.cluster_weight else len(batches)

    def phase(objective: Objective, variables: Variables, batches: grain.MapDataset, name: str) -> Trained:
        optimiser = optimiser_for(settings, size, len(batches))
        checkpoints = folder / name if folder else None
        return Trained(
            network,
            *train(
                objective, optimiser, variables, patches, batches, seed=settings.seed, title=name, folder=checkpoints
            ),
        )

    first = phase(objective, variables, batches[:plain_steps], settings.method)
    if not (isinstance(objective, Reconstruction) and settings.cluster_weight):
        return first
    objective = dataclasses.replace(objective, cluster_weight=settings.cluster_weight)
    second = phase(
        objective, _with_centres(network, first.variables, patches, settings), batches[plain_steps:], "clustering"
    )
    later = [row | {"step": row["step"] + plain_steps} for row in second.history]
    return Trained(network, second.variables, first.history + later)
