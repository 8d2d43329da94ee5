"""The peers that need no PyTorch, whose import would count towards their memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import inputs, rows

Call = Callable[[], Any]


def svm(patches: int) -> Call:
    """scikit-learn's own prediction."""
    from sklearn.svm import SVC

    known, classes, unknown = inputs.features(patches)
    return functools.partial(
        SVC(C=rows.SVM_C, gamma=rows.SVM_GAMMA).fit(known, classes).predict, unknown.astype(np.float64)
    )


def ingest(suffix: str, px: int) -> Call:
    """Decoding the files on one core, and nothing else."""
    files = inputs.scans(suffix)[1]
    return lambda: [Image.open(file).load() is None for file in files]
