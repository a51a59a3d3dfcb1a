"""What the search among networks achieves, given what each kind of start would gain."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout._regression.network import _search
from pyro_dropout._regression.network_start import recipe_for


class World:
    """Answers each start with the gain of its noise and inputs. None is a start that diverges."""

    def __init__(self, selecting, full, lift):
        self.gains, self.lift, self.count = {True: selecting, False: full}, lift, 0

    def fit(self, likelihood, start):
        self.count += 1
        selects = not isinstance(start, float) or start < 0.9
        if self.gains[selects] is None:
            return None
        return SimpleNamespace(
            gain=self.gains[selects] * (self.lift if likelihood == "varying" else 1),
            model=SimpleNamespace(likelihood=likelihood),
            selects=selects,
            input_keep_prob=lambda: torch.tensor([1.0, 0.0]),
        )


GAINS = st.floats(1, 1000)


@given(GAINS, GAINS, st.floats(0.5, 3))
def test_four_starts_come_near_the_best_network_and_average_no_poor_one(selecting, full, lift):
    world = World(selecting, full, lift)
    gains = [fit.gain for fit in _search(world, ["normal", "varying"])]
    assert world.count == 4
    assert max(gains) == max(selecting, full) * max(lift, 1)
    assert min(gains) >= 2 / 3 * max(gains)


@pytest.mark.parametrize(("selecting", "leads"), [(120, True), (90, True), (50, False)])
def test_a_network_that_chose_its_inputs_leads_unless_it_is_far_behind(selecting, leads):
    assert _search(World(selecting, 100, 1.1), ["normal", "varying"])[0].selects == leads


@pytest.mark.parametrize(
    ("selecting", "full", "gains"), [(-5, -50, [-5]), (None, 80, [80, 80]), (None, None, [])]
)
def test_starts_that_diverge_or_gain_nothing_are_passed_over(selecting, full, gains):
    assert [fit.gain for fit in _search(World(selecting, full, 1), ["normal"])] == gains


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ((300, None, None), (2_000, None)),
        ((51_200, None, None), (6_000, 256)),
        ((10**7, None, None), (20_000, 256)),
        ((10**7, 500, 32), (500, 32)),
    ],
)
def test_the_recipe_grows_with_the_rows_and_yields_to_the_user(asked, expected):
    recipe = recipe_for(*asked)
    assert (recipe.steps, recipe.batch_size) == expected
