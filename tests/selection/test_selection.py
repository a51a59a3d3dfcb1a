"""The decisions and the sets that follow from the masks' posterior."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout import DropoutRegressor
from pyro_dropout._gaussian.findings import Signal, control_fdr, find_signals


@given(st.integers(0, 10**6))
def test_sets_are_disjoint_pure_and_cover_the_draws(seed):
    rng = np.random.default_rng(seed)
    cluster = rng.integers(3, size=12)
    alike = np.where(cluster == cluster[:, None], 0.9, rng.choice([0.1, 0.6]))
    np.fill_diagonal(alike, 1)
    z = rng.random((500, 12)) < 0.02
    for own in (np.flatnonzero(cluster == one) for one in np.unique(cluster)):
        z[np.arange(500), rng.choice(own, 500, p=rng.dirichlet(np.ones(len(own))))] = True
    signals = find_signals(z.mean(0), np.arange(12), z, alike)
    members = np.concatenate([signal.masks for signal in signals])
    assert len(set(members)) == len(members)
    sets = [signal.masks[: signal.set_size(0.95)] for signal in signals]
    assert {cluster[masks[0]] for masks in sets if len(masks)} == set(cluster)
    for signal, masks in zip(signals, sets, strict=True):
        assert signal.prob[: len(masks)].sum() == pytest.approx(z[:, masks].any(1).mean())
        assert alike[np.ix_(masks, masks)].min(initial=1) >= 0.5


def test_an_effect_too_weak_for_any_one_of_many_copies_has_a_set():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300))
    X[:, :40] = X[:, :1] + 0.05 * rng.normal(size=(400, 40))
    noise = rng.normal(size=400)
    y = 0.26 * X[:, 0] + noise - X[:, 0] * (X[:, 0] @ noise) / (X[:, 0] @ X[:, 0])
    (members,) = DropoutRegressor().fit(X, y).credible_sets()["members"]
    assert len(members) > 25 and max(members) < 40


@given(
    st.lists(st.sampled_from([0, 0.3, 0.5, 0.6, 0.8, 0.95, 1]), max_size=30), st.floats(0.01, 0.5)
)
def test_the_expected_share_of_false_findings_is_controlled(probs, fdr):
    probs = np.array(probs, dtype=float)
    chosen = control_fdr(probs, fdr)
    assert (1 - probs[chosen]).sum() <= fdr * len(chosen) + 1e-9
    assert (probs[chosen] > 0.5).all() and set(np.flatnonzero(probs == 1)) <= set(chosen)
    assert np.delete(probs, chosen).max(initial=0) < probs[chosen].min(initial=2)


def test_a_set_takes_ties_together_and_needs_coverage_and_purity():
    signal = Signal(np.arange(4), np.array([0.6, 0.15, 0.15, 0.06]), np.array([1, 0.9, 0.8, 0.3]))
    assert [signal.set_size(level) for level in (0.5, 0.7, 0.95, 0.99)] == [1, 3, 0, 0]
