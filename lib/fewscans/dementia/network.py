"""The paper's 3-D ResNet and its heads, as plain modules."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

PAPER_CHANNELS = (16, 32, 64, 128, 256, 512)
NORM_MOMENTUM = 0.05


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv3d(inputs, outputs, kernel, stride, padding=min(kernel // 2, 1), bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm3d(outputs, momentum=NORM_MOMENTUM))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.dropout = nn.Dropout(dropout)
        self.second = conv_norm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if (inputs, stride) == (outputs, 1) else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.dropout(self.first(x)).relu_()
        return (self.second(hidden) + self.shortcut(x)).relu_()


class Encoder(nn.Module):
    """(scans, 1, grid, grid, grid) to (scans, channels[-1]). Every block after the first halves the grid."""

    def __init__(self, channels: Sequence[int] = PAPER_CHANNELS, dropout: float = 0.2) -> None:
        super().__init__()
        self.channels = tuple(channels)
        self.stem = nn.Sequential(*conv_norm(1, channels[0], 5), nn.ReLU(inplace=True), nn.MaxPool3d(2))
        self.blocks = nn.ModuleList([ResidualBlock(channels[0], channels[0], 1, dropout)])
        self.blocks.extend(ResidualBlock(inputs, outputs, 2, dropout) for inputs, outputs in pairwise(channels))

    def feature_maps(self, volumes: torch.Tensor) -> list[torch.Tensor]:
        """Each block's output."""
        maps = [self.stem(volumes)]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        return self.feature_maps(volumes)[-1].mean((2, 3, 4))


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers with batch norm and ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


class Classifier(nn.Module):
    """An encoder with the paper's head; returns logits."""

    def __init__(self, encoder: Encoder, n_classes: int, dropout: float) -> None:
        super().__init__()
        features = encoder.channels[-1]
        self.encoder = encoder
        self.head = nn.Sequential(nn.Dropout(dropout), mlp(features, features, n_classes))

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(volumes))
