"""ResNet50 in PyTorch on 64x64x13 chips: `python resnet.py forward|pretrain bf16|fp32 first|last`.

The last word places the channels. It prints images a second.
Pretraining is the paper's step, without the augmentation that s2bt's time includes.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

BATCH, WIDTH = 256, 8192


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *_unit(inputs, width, 1), *_unit(width, width, 3, stride), *_unit(width, 4 * width, 1)[:2]
        )
        self.shortcut = nn.Sequential(*_unit(inputs, 4 * width, 1, stride)[:2] * (inputs != 4 * width))

    def forward(self, x: Any) -> Any:
        return self.path(x).add_(self.shortcut(x)).relu_()


def _resnet50() -> Any:
    layers, inputs = [*_unit(13, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(_Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
            inputs = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _barlow_step(network: Any, chips: Any, mixed: Any) -> Callable[[], None]:
    layers = [nn.Linear(2048, WIDTH, bias=False)]
    for _ in range(2):
        layers += [nn.BatchNorm1d(WIDTH), nn.ReLU(inplace=True), nn.Linear(WIDTH, WIDTH, bias=False)]
    model, norm = nn.Sequential(network, *layers), nn.BatchNorm1d(WIDTH, affine=False)
    velocities = [torch.zeros_like(weight) for weight in model.parameters()]

    def step() -> None:
        with mixed:
            matrix = (norm(model(chips)).T @ norm(model(chips.flip(3)))).float() / BATCH
        diagonal = matrix.diagonal()
        loss = (1 - diagonal).square().sum() + 0.0051 * (matrix.square().sum() - diagonal.square().sum())
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weight, velocity in zip(model.parameters(), velocities, strict=True):
                change = weight.grad
                if weight.ndim > 1:
                    change.add_(weight, alpha=1e-6).mul_(0.001 * weight.norm() / (change.norm() + 1e-12))
                weight.sub_(velocity.mul_(0.9).add_(change), alpha=0.01)

    return step


def main(work: str, precision: str, order: str) -> None:
    layout = torch.channels_last if order == "last" else torch.contiguous_format
    network = _resnet50().to(memory_format=layout)
    chips = torch.randn(BATCH, 13, 64, 64).contiguous(memory_format=layout)
    mixed = torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")

    def forward() -> None:
        with torch.inference_mode(), mixed:
            for part in chips.split(64):
                network.eval()(part)

    step, repeats = (forward, 12) if work == "forward" else (_barlow_step(network, chips, mixed), 2)
    step()
    started = time.perf_counter()
    for _ in range(repeats):
        step()
    print(repeats * BATCH / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:4])
