import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from pyro_dropout.nn import MaskedModule


@pytest.fixture(scope="session")
def task():
    """Three classes, told by the first two of eight inputs."""
    x = torch.randn(1500, 8, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long() + (x[:, 1] > 0.5).long()
    return x[:1000], y[:1000], x[1000:], y[1000:]


@pytest.fixture(scope="session")
def fitted(task):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 3))
    batches = list(zip(task[0].split(100), task[1].split(100), strict=True))
    return MaskedModule(net, n_rows=1000).fit(batches, cross_entropy, epochs=50, lr=0.01)
