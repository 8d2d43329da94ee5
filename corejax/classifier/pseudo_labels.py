"""What a network is fine-tuned on: the SVM's class for every patch (Grant et al. 2024, section 2.3.5)."""

import numpy as np

from corejax.data.labels import Labels
from corejax.data.splits import Blocks, scorable

_FOLDS = 3  # one of them is held out


def scoring_split(labels: Labels, blocks: Blocks, seed: int) -> tuple[Labels, Labels, np.ndarray]:
    """Hold out the third of the labelled blocks in which the most classes can be scored.

    Returns the labels to train on, those to score, and the ids of all patches that are clear of the held-out blocks.
    There are no labels to score unless they hold two classes.
    """
    folds = blocks.folds(labels.patch_ids, labels.class_ids, seed, _FOLDS)
    training, held_out = max(folds, key=lambda fold: len(set(labels.class_ids[scorable(labels.class_ids, *fold)])))
    clear = blocks.clear_of(blocks.ids[labels.patch_ids[held_out]], np.arange(len(blocks.ids)))
    scored = scorable(labels.class_ids, training, held_out)
    scored &= len(set(labels.class_ids[scored])) > 1
    return labels.subset(training), labels.subset(scored), np.flatnonzero(clear)
