"""What the search among networks achieves, given what each kind of start would gain."""

from types import SimpleNamespace

import pytest
import torch

from pyro_dropout._regression.network import _search


class World:
    """Answers each start with the gain of its noise and inputs. None is a start that diverges."""

    def __init__(self, selecting, full, lift):
        self.gains, self.lift = {True: selecting, False: full}, lift

    def fit(self, likelihood, start):
        selects = not isinstance(start, float) or start < 0.9
        if self.gains[selects] is None:
            return None
        return SimpleNamespace(
            gain=self.gains[selects] * (self.lift if likelihood == "varying" else 1),
            model=SimpleNamespace(likelihood=likelihood),
            selects=selects,
            input_keep_prob=lambda: torch.tensor([1.0, 0.0]),
        )


@pytest.mark.parametrize(("selecting", "leads"), [(120, True), (90, True), (50, False)])
def test_a_network_that_chose_its_inputs_leads_unless_it_is_far_behind(selecting, leads):
    assert _search(World(selecting, 100, 1.1), ["normal", "varying"])[0].selects == leads


@pytest.mark.parametrize(
    ("selecting", "full", "gains"), [(-5, -50, [-5]), (None, 80, [80, 80]), (None, None, [])]
)
def test_starts_that_diverge_or_gain_nothing_are_passed_over(selecting, full, gains):
    assert [fit.gain for fit in _search(World(selecting, full, 1), ["normal"])] == gains
