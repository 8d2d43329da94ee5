"""Pretraining: from settings to a network, an objective and batches, and then through the loop."""

import dataclasses
from pathlib import Path

import grain
import jax
import numpy as np

from corejax import hardware, hosts
from corejax.augment import AUGMENTATIONS
from corejax.data.layout import Layout
from corejax.data.neighbours import Neighbours
from corejax.data.pipelines import pair_batches, shuffled_batches
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, safe_file_names
from corejax.models.architectures import architecture_of
from corejax.models.network import Network, Variables
from corejax.settings import PretrainSettings
from corejax.training.callbacks import Callback
from corejax.training.joining import with_dinov2
from corejax.training.loop import train
from corejax.training.methods import method_for
from corejax.training.objectives import Objective, Reconstruction
from corejax.training.optimisers import Optimiser
from corejax.training.schedule import default_most_steps, device_batch_size
from corejax.training.trained import Trained, initial_variables

_CLUSTERED_SAMPLE = 20_000
_DINOV2_PX, _DINOV2_STAGES = 112, (7,)  # of the blocks tried on EuroSAT, the eighth added most


def settings_for(settings: PretrainSettings, layout: Layout) -> PretrainSettings:
    """With the defaults that depend on whether the patches are core."""
    return settings.for_survey() if layout.holes is None else settings


def network_for(settings: PretrainSettings, patch_px: int) -> Network:
    """The network that these settings train."""
    architecture, method = architecture_of(settings.arch), method_for(settings)
    return Network(
        settings.arch,
        settings.input_px or architecture.input_px(patch_px),
        settings.latent_size,
        method.head,
        stages=() if settings.latent_size else architecture.patch_stages,
        decoder=method.decoder,
    )


def objective_for(settings: PretrainSettings, network: Network) -> Objective:
    """The method's objective, without the clustering term."""
    augment = settings.augmentation
    return method_for(settings).objective(network, AUGMENTATIONS[augment] if isinstance(augment, str) else augment)


def optimiser_for(settings: PretrainSettings, batch_size: int, steps: int) -> Optimiser:
    """Warm-up and then cosine decay. SGD's rate scales with the batch."""
    rate = settings.learning_rate * (batch_size / 256 if settings.optimiser == "sgd" else 1)
    return Optimiser(settings.optimiser, rate, steps, settings.weight_decay)


def batches_for(
    settings: PretrainSettings, positions: np.ndarray, most_steps: int | None = None
) -> tuple[grain.MapDataset, int]:
    """The method's batches, and how many anchors each holds."""
    size, partner = device_batch_size(settings.batch_size, len(positions)), method_for(settings).partner
    steps = settings.total_steps(len(positions), size, most_steps or default_most_steps())
    if partner is None:
        return shuffled_batches(len(positions), size, steps, settings.seed, lambda ids, _: {"ids": ids}), size
    if settings.shuffle_positions:
        positions = np.random.default_rng([settings.seed, 3]).permutation(positions)
    neighbours = Neighbours.within(positions, settings.radius) if partner == "neighbour" else None
    if neighbours and not len(neighbours.ids) and settings.radius < 1:
        raise CorejaxError(
            f"`radius` {settings.radius:g} reaches no neighbour: it counts patch widths, so use 1 or more"
        )
    return pair_batches(positions, neighbours, size, steps, settings.seed), size


def _with_centres(trained: Trained, patches: np.ndarray, settings: PretrainSettings) -> Variables:
    """The variables, with the k-means centres of the latents as parameters."""
    from sklearn.cluster import KMeans

    latents = trained.embed(patches[:: -(-len(patches) // _CLUSTERED_SAMPLE)])
    k_means = KMeans(min(settings.clusters, len(latents)), random_state=settings.seed)
    centres = np.array(hosts.on_first(lambda: k_means.fit(latents).cluster_centers_), np.float32)
    return trained.variables | {"params": trained.variables["params"] | {"centres": centres}}


def pretrain_encoder(
    patches: np.ndarray,
    layout: Layout,
    settings: PretrainSettings,
    *,
    variables: Variables | None = None,
    folder: PathLike | None = None,
    callback: Callback | None = None,
    most_steps: int | None = None,
) -> Trained:
    """Train an encoder without labels.

    Args:
        patches: uint8 [N, px, px, 3].
        layout: where they lie.
        settings: the method, the encoder and the schedule.
        variables: the initial ones of `network_for(settings, px)`, in place of `settings.init`.
        folder: for checkpoints, as in `train`.
        callback: as in `train`.
        most_steps: where a training of the default length stops (default: by the device).
    """
    hardware.prepare()
    network = network_for(settings, patches.shape[1])
    objective = objective_for(settings, network)
    variables = variables or initial_variables(network, settings.init, settings.seed)
    variables = objective.init(variables, jax.random.key(settings.seed))
    batches, size = batches_for(settings, layout.positions(settings.depth_weight), most_steps)

    def run_phase(phase: str, objective: Objective, variables: Variables, batches: grain.MapDataset) -> Trained:
        optimiser, checkpoints = optimiser_for(settings, size, len(batches)), Path(folder, phase) if folder else None
        result = train(
            objective, optimiser, variables, patches, batches, seed=settings.seed, phase=phase, folder=checkpoints,
            callback=callback,
        )  # fmt: skip
        return Trained(network, *result)

    plain_steps = len(batches) * 3 // 4 if settings.cluster_weight else len(batches)
    first = run_phase(safe_file_names([method_for(settings).name])[0], objective, variables, batches[:plain_steps])
    if settings_for(settings, layout).join_dinov2:
        return with_dinov2(first, _DINOV2_PX, _DINOV2_STAGES)
    if not (isinstance(objective, Reconstruction) and settings.cluster_weight):
        return first
    objective = dataclasses.replace(objective, cluster_weight=settings.cluster_weight)
    second = run_phase("clustering", objective, _with_centres(first, patches, settings), batches[plain_steps:])
    later = [row | {"step": row["step"] + plain_steps} for row in second.history]
    return Trained(network, second.variables, first.history + later)
