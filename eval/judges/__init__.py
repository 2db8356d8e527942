"""The pretrained networks that metrics listen with. These modules import torch."""
