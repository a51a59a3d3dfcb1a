"""The networks of `benchmarks.images`, each with the places where dropout usually goes."""

from torch import Tensor, nn


def mlp(dropout: bool) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        *_dropout(dropout, 0.2),
        nn.Linear(784, 300),
        nn.ReLU(),
        *_dropout(dropout, 0.2),
        nn.Linear(300, 100),
        nn.ReLU(),
        *_dropout(dropout, 0.2),
        nn.Linear(100, 10),
    )


def lenet(dropout: bool) -> nn.Module:
    """LeNet-5 as Caffe has it, which is the form that work on pruning uses."""
    return nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(800, 500),
        nn.ReLU(),
        *_dropout(dropout, 0.5),
        nn.Linear(500, 10),
    )


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_convolution(width, width), nn.ReLU())
        self.branch.extend(_convolution(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


def resnet(dropout: bool) -> nn.Module:
    return nn.Sequential(
        *_convolution(1, 24),
        nn.ReLU(),
        Block(24),
        nn.MaxPool2d(2),
        Block(24),
        nn.Flatten(),
        nn.Linear(384, 128),
        nn.ReLU(),
        *_dropout(dropout, 0.5),
        nn.Linear(128, 10),
    )


def _convolution(n_in: int, n_out: int) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out)]


def _dropout(wanted: bool, rate: float) -> list[nn.Module]:
    return [nn.Dropout(rate)] if wanted else []
