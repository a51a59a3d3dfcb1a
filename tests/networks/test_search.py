"""Which starts are made and kept, given their gains; and the optimiser, against torch's."""

from types import SimpleNamespace

import pytest
import torch

from pyro_dropout._ensemble.network import _search
from pyro_dropout._ensemble.network_training import LEARNING_RATE, CosineAdam, Schedule


class Scripted:
    """Answers each start with the next gain. None is a start that diverges."""

    def __init__(self, *gains):
        self.gains, self.asked = iter(gains), []

    def fit(self, likelihood, start):
        inputs = {0.5: "cautious", 0.95: "all"}[start] if isinstance(start, float) else "kept"
        self.asked.append((likelihood, inputs))
        gain = next(self.gains)
        fitted = SimpleNamespace(
            gain=gain, likelihood=likelihood, input_keep_prob=lambda: torch.tensor([1.0, 0.0])
        )
        return None if gain is None else fitted


@pytest.mark.parametrize(
    ("gains", "later_starts", "members"),
    [
        pytest.param((100, 30, 90, 95), ["het kept", "normal kept"], [100, 95, 90], id="noisy"),
        pytest.param((100, 95, 110, 120), ["het kept", "het all"], [110, 100, 120, 95], id="tie"),
        pytest.param((40, 100, 120, 110), ["het all", "het all"], [120, 110, 100], id="all matter"),
        pytest.param((50, 50, 100, 90), ["het kept", "het all"], [100, 90], id="uneven noise"),
        pytest.param((-5, -50, -7, -6), ["het kept", "normal kept"], [-5], id="no signal"),
        pytest.param((None, 80, None, 70), ["het all", "normal all"], [80, 70], id="some diverge"),
        pytest.param((None, None), [], [], id="all diverge"),
    ],
)
def test_the_search(gains, later_starts, members):
    starts = Scripted(*gains)
    assert [fit.gain for fit in _search(starts, ["normal", "het"])] == members
    assert list(map(" ".join, starts.asked)) == ["normal cautious", "normal all", *later_starts]


def test_the_optimiser_is_adam_under_cosine_annealing():
    ours = [torch.randn(3, 2).double(), torch.randn(()).double()]
    theirs = [p.clone().requires_grad_() for p in ours]
    groups = [{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.001}]
    adam = torch.optim.Adam(groups, LEARNING_RATE, CosineAdam.BETAS)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 30)
    optimiser = CosineAdam(30, {ours[1]: 0.001})
    for _ in range(30):
        optimiser(ours, [p.cos() for p in ours])
        for p in theirs:
            p.grad = p.detach().cos()
        adam.step()
        annealing.step()
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


def test_the_schedule_grows_with_the_rows_and_yields_to_the_user():
    assert Schedule.for_rows(300, None, None) == Schedule(2_000, None)
    assert Schedule.for_rows(51_200, None, None) == Schedule(6_000, 256)
    assert Schedule.for_rows(10**7, None, None) == Schedule(20_000, 256)
    assert Schedule.for_rows(10**7, 500, 32) == Schedule(500, 32)
