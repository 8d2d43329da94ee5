from .labels import Labels, class_key
from .layout import CoreLayout, Layout, SurveyLayout
from .neighbours import Neighbours
from .pipelines import pair_batches, shuffled_batches
from .splits import Blocks, assign_folds
from .store import Store

__all__ = [
    "Blocks",
    "CoreLayout",
    "Labels",
    "Layout",
    "Neighbours",
    "Store",
    "SurveyLayout",
    "assign_folds",
    "class_key",
    "pair_batches",
    "shuffled_batches",
]
