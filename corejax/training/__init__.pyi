from .callbacks import Callback, Logged, TensorBoard
from .finetuning import logits_at, predict_logits, resnet_classifier, train_on_classes, with_class_head
from .loop import EarlyStopping, train
from .methods import Method
from .objectives import Classification, Contrastive, Objective, Reconstruction, Result
from .optimisers import Optimiser
from .pretraining import network_for, optimiser_for, pretrain_encoder
from .schedule import default_most_steps
from .trained import Trained, initial_variables, load_or_train

__all__ = [
    "Callback",
    "Classification",
    "Contrastive",
    "EarlyStopping",
    "Logged",
    "Method",
    "Objective",
    "Optimiser",
    "Reconstruction",
    "Result",
    "TensorBoard",
    "Trained",
    "logits_at",
    "default_most_steps",
    "initial_variables",
    "load_or_train",
    "network_for",
    "optimiser_for",
    "predict_logits",
    "pretrain_encoder",
    "resnet_classifier",
    "train",
    "train_on_classes",
    "with_class_head",
]
