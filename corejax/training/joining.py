"""Joining a frozen DINOv2 to a ResNet. They err on different images, so their features do better together."""

from corejax.models.network import Network
from corejax.models.torch_weights import published_file
from corejax.training.trained import Trained, initial_variables


def with_dinov2(trained: Trained, px: int, stages: tuple[int, ...]) -> Trained:
    """The network, with the features of these blocks after its own. DINOv2 sees the image `px` high."""
    alone = Network("dinov2", px)
    published = initial_variables(alone, published_file(alone, "turn `join_dinov2` off"))["params"]["backbone"]
    variables = trained.variables | {"params": trained.variables["params"] | {"dinov2": published}}
    return Trained(trained.network.clone(dinov2_px=px, dinov2_stages=stages), variables, trained.history)
