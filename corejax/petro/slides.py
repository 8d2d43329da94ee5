"""One verdict for each slide, from all its photographs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import log_softmax


def slide_logits(logits: np.ndarray, slides: Sequence[object] | np.ndarray) -> pd.DataFrame:
    """[photographs, classes] -> the mean log probability for each slide, in the order of their first photographs."""
    return pd.DataFrame(log_softmax(logits, axis=1)).groupby(np.asarray(slides), sort=False).mean()


def slide_verdicts(logits: np.ndarray, slides: Sequence[str], classes: list[str]) -> pd.DataFrame:
    """slide, label, photographs, and how many of those agree with the slide's label by themselves."""
    verdicts = slide_logits(logits, slides).idxmax(axis=1)
    agrees = pd.Series(logits.argmax(1) == verdicts[list(slides)].to_numpy()).groupby(np.asarray(slides), sort=False)
    columns = {"label": verdicts.map(classes.__getitem__), "photographs": agrees.size(), "agreeing": agrees.sum()}
    return pd.DataFrame(columns).rename_axis("slide").reset_index()
