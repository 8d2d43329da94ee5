"""Ideas that the ablation measures. Those that the product lacks did not pay."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

import corejax
from corejax.augment import AUGMENTATIONS
from corejax.data import Labels, Neighbours, shuffled_batches
from corejax.losses import nt_xent
from corejax.settings import PretrainSettings
from corejax.training import (
    Contrastive,
    Result,
    Trained,
    default_most_steps,
    initial_variables,
    network_for,
    optimiser_for,
    pretrain_encoder,
    train,
)
from experiments.core_study import Study

_POSITIVES = 3


def default_steps(study: Study) -> int:
    """How long the default trains on this data."""
    return PretrainSettings().total_steps(len(study.store), PretrainSettings().batch_size, default_most_steps())


def embeddings(study: Study, options: dict[str, Any]) -> np.ndarray:
    """What `corejax pretrain` gives."""
    corejax.pretrain(study.folder, forget=["all"], **options)
    return corejax.embeddings(study.folder)


def in_float32(study: Study, options: dict[str, Any]) -> np.ndarray:
    """The same, where the device's own precision is bfloat16."""
    with jax.default_matmul_precision("float32"):
        patches = study.store.patches
        return pretrain_encoder(patches, study.store.layout, PretrainSettings(**options)).embed(patches)


def _encoder(study: Study, options: dict[str, Any]) -> Trained:
    embeddings(study, options)
    return corejax.load_encoder(study.folder)


def _stages(study: Study, options: dict[str, Any], stages: tuple[int, ...]) -> np.ndarray:
    trained = _encoder(study, options)
    return Trained(trained.network.clone(stages=stages), trained.variables, []).embed(study.store.patches)


def last_stage(study: Study, options: dict[str, Any]) -> np.ndarray:
    """ResNet-18's usual 512 features."""
    return _stages(study, options, (4,))


def every_stage(study: Study, options: dict[str, Any]) -> np.ndarray:
    """The default's stages and the last one."""
    return _stages(study, options, (0, 1, 2, 3, 4))


def over_flips(study: Study, options: dict[str, Any]) -> np.ndarray:
    """The mean embedding of a patch's four mirror images."""
    trained = _encoder(study, options)
    flipped = (np.flip(study.store.patches, axes) for axes in (1, 2, (1, 2)))
    return (embeddings(study, options) + sum(trained.embed(x) for x in flipped)) / 4


def centred(study: Study, options: dict[str, Any], by: str) -> np.ndarray:
    """Evens out lighting, and real differences with it, between holes or sections."""
    values = pd.DataFrame(embeddings(study, options), dtype=np.float32)
    return (values - values.groupby(study.store.layout.table[by], observed=True).transform("mean")).to_numpy()


@dataclass(frozen=True)
class _SeveralPositives(Contrastive):
    def __call__(self, variables: Any, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        _, outputs, updates = self.forward(variables, batch["images"], key)
        z = outputs.head.reshape(len(batch["images"]), 1 + _POSITIVES, -1)
        losses = [nt_xent(z[:, 0], z[:, i + 1], self.temperature) for i in range(_POSITIVES)]
        return Result(sum(losses) / _POSITIVES, updates, {})


def several_positives(study: Study, options: dict[str, Any]) -> np.ndarray:
    """Each anchor with three neighbours, in as many steps of as many images as the default."""
    settings, store = PretrainSettings(**options), study.store
    network, near = network_for(settings, store.patch_px), Neighbours.within(store.layout.positions(), settings.radius)
    batches = shuffled_batches(
        len(store),
        2 * settings.batch_size // (1 + _POSITIVES),
        default_steps(study),
        settings.seed,
        lambda ids, rng: {"ids": np.column_stack([ids, *(near.draw(ids, rng) for _ in range(_POSITIVES))])},
    )
    objective = _SeveralPositives(network, AUGMENTATIONS[settings.augmentation], settings.temperature)
    optimiser, start = (
        optimiser_for(settings, settings.batch_size, len(batches)),
        initial_variables(network, settings.init, settings.seed),
    )
    variables, _ = train(
        objective, optimiser, start, store.patches, batches, seed=settings.seed, phase="several positives"
    )
    return Trained(network, variables, []).embed(store.patches)


def with_pseudo_labels(known: Labels, allowed: np.ndarray, class_ids: np.ndarray, margins: np.ndarray) -> Labels:
    """The labels, and twice as many again from the surer half of each class's predictions."""
    rng, labelled = np.random.default_rng(0), pd.Series(known.class_ids, known.patch_ids)
    for class_id, count in labelled.value_counts().items():
        ids = np.setdiff1d(np.flatnonzero(allowed & (class_ids == class_id)), known.patch_ids)
        surer = ids[np.argsort(-margins[ids])[: len(ids) // 2]]
        labelled = pd.concat([labelled, pd.Series(class_id, rng.permutation(surer)[: 2 * count])])
    ids = labelled.sort_index().index.to_numpy()
    return Labels(known.classes, ids, labelled[ids].to_numpy(), ids, {})
