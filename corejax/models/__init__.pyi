from .architectures import ARCHITECTURES, Architecture
from .autoencoder import AlexNet
from .dinov2 import DinoV2
from .network import Network, Outputs, Variables
from .resnet import ResNet
from .torch_weights import load_safetensors, save_safetensors
from .weights import first_filters, random_variables

__all__ = [
    "ARCHITECTURES",
    "AlexNet",
    "Architecture",
    "DinoV2",
    "Network",
    "Outputs",
    "ResNet",
    "Variables",
    "first_filters",
    "load_safetensors",
    "random_variables",
    "save_safetensors",
]
