"""Small but real vision architectures."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models_zoo.layers import Block
from models_zoo.shelf import Shelf

CASES = Shelf(__name__)
_BATCH = ({0: "batch"},)


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


@CASES.add(CASES.floats(2, 3, 32, 32), dynamic_shapes=_BATCH)
def resnet() -> nn.Module:
    """Exporters fold each BatchNorm into the convolution before it, under the old name."""
    stem = [_conv_norm(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)]
    return nn.Sequential(*stem, _Residual(8, 8, 1), _Residual(8, 16, 2), *head)


@CASES.add(CASES.floats(2, 3, 16, 16), dynamic_shapes=_BATCH)
class Vit(nn.Module):
    """Expands a class token to the batch, which ties a weight to a dynamic size."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 4, stride=4)
        self.token = nn.Parameter(torch.zeros(1, 1, 16))
        self.positions = nn.Parameter(torch.zeros(1, 17, 16))
        self.blocks = nn.Sequential(*(Block(16, norm_first=True, eps=1e-6) for _ in range(2)))
        self.norm = nn.LayerNorm(16)
        self.head = nn.Linear(16, 10)

    def forward(self, image: Tensor) -> Tensor:
        x = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


def _unet_stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU()
    )


@CASES.add(CASES.floats(2, 1, 16, 16), dynamic_shapes=_BATCH)
class Unet(nn.Module):
    """Skip connections, GroupNorm, and both ways of going up: transposed and interpolated."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_unet_stage(1, 4), _unet_stage(4, 8), _unet_stage(8, 8)])
        self.learned_up = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.up = nn.ModuleList([_unet_stage(16, 4), _unet_stage(8, 4)])
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.down[0](image)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        coarse = self.down[2](functional.avg_pool2d(middle, 2))
        x = self.up[0](torch.cat([self.learned_up(coarse), middle], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up[1](torch.cat([x, fine], 1)))
