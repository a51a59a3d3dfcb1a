"""Selection from z-scores and correlations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from pyro_dropout import DropoutRegressor, select_from_summary


def genotypes(rng, rows, columns=40):
    lags = abs(np.arange(columns) - np.arange(columns)[:, None])
    return rng.normal(size=(rows, columns)) @ np.linalg.cholesky(0.97**lags).T


def study(seed=0, rows=1000):
    rng = np.random.default_rng(seed)
    X = genotypes(rng, rows)
    y = 0.4 * X[:, 5] - 0.3 * X[:, 35] + rng.normal(size=rows)
    return X, y, *summarise(X, y)


def summarise(X, y):
    corr = np.corrcoef(X.T, y)
    r = corr[-1, :-1]
    return r * ((len(y) - 2) / (1 - r**2)) ** 0.5, corr[:-1, :-1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_summaries_give_what_the_rows_give(seed):
    X, y, z, corr = study(seed)
    found = select_from_summary(z, corr, len(y))
    assert_allclose(found.keep_prob_, DropoutRegressor().fit(X, y).keep_prob_, atol=0.05)
    assert len(found.credible_sets()) == 2 and not found.left_out_


@pytest.mark.filterwarnings("error")
def test_many_real_effects_are_no_mismatch():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 8))
    made = X, X @ np.linspace(0.2, 1, 8) + rng.normal(size=5000)
    for X, y in (made, load_breast_cancer(return_X_y=True)):
        assert len(select_from_summary(*summarise(X, y), len(y)).select()) >= 8


def test_a_flipped_column_is_named_and_left_out_whatever_the_order():
    _, y, z, corr = study()
    names = [f"rs{j}" for j in range(40)]
    z[8] *= -1
    shuffled = pd.DataFrame(corr, names, names).iloc[::-1, np.roll(np.arange(40), 3)]
    with pytest.warns(UserWarning, match="'rs8', and would agree with the sign flipped"):
        found = select_from_summary(pd.Series(z, names), shuffled, len(y))
    assert found.left_out_ == ["rs8"] and found.keep_prob_[8] == 0
    assert sorted(
        {"rs5", "rs35"}.intersection(s).pop() for s in found.credible_sets()["members"]
    ) == ["rs35", "rs5"]


def test_correlations_from_a_few_other_rows_are_warned_of():
    _, y, z, _ = study()
    with pytest.warns(UserWarning, match="mismatch"):
        select_from_summary(z, np.corrcoef(genotypes(np.random.default_rng(9), 30).T), len(y))


def region(seed, size=9):
    """Two effects among linked variants, each counted by either allele. Also a source of panels."""
    rng = np.random.default_rng(seed)
    signs, lags = rng.choice([-1, 1], 80), abs(np.subtract.outer(range(80), range(80)))
    corr = (0.9 * 0.95**lags + 0.1 * np.eye(80)) * np.outer(signs, signs)
    root = np.linalg.cholesky(corr)
    z = size * (corr[15] - corr[60]) + root @ rng.normal(size=80)
    return z, corr, lambda rows: np.corrcoef(root @ rng.normal(size=(80, rows)))


def held(found):
    return sorted(sorted({15, 60} & {*members}) for members in found.credible_sets()["members"])


SIGNS = np.random.default_rng(1).choice([-1, 1], 80)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda z, corr: (abs(z), corr, 1e5), "All z have one sign"),
        (lambda z, corr: (z**2, corr, 1e5), "All z have one sign"),
        (lambda z, corr: (z, corr**2, 1e5), "not r squared"),
        (lambda z, corr: (z, abs(corr), 1e5), "not r squared"),
        (lambda z, corr: (z * SIGNS, corr, 1e5), "alleles are probably not aligned"),
        (lambda z, corr: (z[np.argsort(SIGNS, kind="stable")], corr, 1e5), "order"),
        (lambda z, corr: (np.sort(z), corr, 1e5), "order"),
        (lambda z, corr: (z, corr, len(z)), "not the variants"),
    ],
)
def test_impossible_statistics_are_refused_with_their_cause(slip, cause):
    with pytest.raises(ValueError, match=cause):
        select_from_summary(*slip(*region(0)[:2]))


def test_squares_with_their_signs_are_refused(rng):
    X = rng.normal(size=(2000, 20)).repeat(8, axis=1) + 0.2 * rng.normal(size=(2000, 160))
    X *= rng.choice([-1, 1], 160)
    corr = np.corrcoef(X, 0.2 * X[:, 5] + rng.normal(size=2000), rowvar=False)
    z, corr = corr[-1, :-1] * 2000**0.5, corr[:-1, :-1]
    assert len(select_from_summary(z, corr, 2000).credible_sets()) == 1
    with pytest.raises(ValueError, match="not r squared, even with its sign"):
        select_from_summary(z, corr * abs(corr), 2000)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_panel_gives_no_false_sets(seed):
    z, _, panel = region(seed, size=25)
    with pytest.warns(UserWarning, match="mismatch"):
        assert held(select_from_summary(z, panel(300), 1e5)) == [[15], [60]]


@pytest.mark.filterwarnings("error")
def test_alleles_may_be_counted_so_that_every_z_is_positive():
    z, corr, _ = region(0)
    signs = np.sign(z)
    assert held(select_from_summary(abs(z), corr * np.outer(signs, signs), 1e5)) == [[15], [60]]


def test_several_flipped_columns_are_all_left_out():
    z, corr, _ = region(0, size=15)
    z[[12, 19, 63]] *= -1
    with pytest.warns(UserWarning, match="sign flipped"):
        found = select_from_summary(z, corr, 1e5)
    assert found.left_out_ == [12, 19, 63] and held(found) == [[15], [60]]


@pytest.mark.filterwarnings("ignore:z disagrees with corr for")
def test_opposite_effects_among_linked_variants_are_found():
    z, corr, _ = region(0)
    z += 30 * (corr[35] - np.sign(corr[35, 36]) * corr[36])
    found = select_from_summary(z, corr, 1e5)
    assert found.keep_prob_[[35, 36]].min() > 0.95 and not found.left_out_


@pytest.mark.parametrize(
    ("z", "corr", "n", "message"),
    [
        ([1, np.nan], np.eye(2), 99, "z is missing or infinite for '?1"),
        ([1, 2], np.eye(3), 99, "shaped"),
        ([1, 2], 2 * np.eye(2), 99, "diagonal"),
        ([1, 2], [[1, 0.5], [0, 1]], 99, "symmetric"),
        ([1, 2], np.eye(2), None, "n must be"),
        (["a", 2], np.eye(2), 99, "numbers only"),
        ([1, 2, 3], 2 * np.eye(3) - 1, 99, "eigenvalue"),
        (
            pd.Series([1, 2], list("ab")),
            pd.DataFrame(np.eye(2), columns=list("ac")),
            99,
            "differ in",
        ),
    ],
)
def test_bad_summaries_name_their_fault(z, corr, n, message):
    with pytest.raises(ValueError, match=message):
        select_from_summary(z, corr, n)


@pytest.mark.filterwarnings("ignore:z disagrees with corr for")
@pytest.mark.parametrize("rho", [0.7, 0.85])
def test_opposite_effects_are_neither_a_flip_nor_a_mismatch(rho):
    rng, corr, effects = np.random.default_rng(0), np.eye(50), np.zeros(50)
    corr[0, 1] = corr[1, 0] = rho
    corr[2, 3] = corr[3, 2] = 0.8
    effects[[0, 1, 3]] = 25, -25, 15
    z = corr @ effects + np.linalg.cholesky(corr) @ rng.normal(size=50)
    found = select_from_summary(z, corr, 10**5)
    assert found.select() == [0, 1, 3] and not found.left_out_


def test_there_is_room_for_many_effects():
    z = np.random.default_rng(0).normal(size=200) + 12 * (np.arange(200) < 130)
    assert select_from_summary(z, np.eye(200), 1e6).keep_prob_[:130].min() > 0.99


def test_whole_numbers_are_labels_too():
    z = pd.Series([0.2, 9, 0.1]).sort_values(ascending=False)
    corr = pd.DataFrame([[1, 0, 0.8], [0, 1, 0], [0.8, 0, 1]])
    assert select_from_summary(z, corr, 1000).select() == [1]


def test_a_flipped_column_that_holds_an_effect_stays_in():
    z, corr, _ = region(0, size=15)
    z[[15, 63]] *= -1
    with pytest.warns(UserWarning, match="sign flipped") as said:
        found = select_from_summary(z, corr, 1e5)
    assert found.left_out_ == [63] and held(found) == [[15], [60]]
    assert any("for 15, and" in str(w.message) and "stay in" in str(w.message) for w in said)


def blocks(seed, effects):
    """Blocks of ten, in which columns are near-copies or only loosely linked."""
    rng = np.random.default_rng(seed)
    loadings = np.resize([0.99, 0.99, 0.9, 0.6, -0.6, 0.95, -0.95, 0.8, -0.99, 0.7], 120)
    corr = np.kron(np.eye(12), np.ones((10, 10))) * np.outer(loadings, loadings)
    np.fill_diagonal(corr, 1)
    noise = np.linalg.cholesky(corr) @ rng.normal(size=120)
    return corr[:, list(effects)] @ list(effects.values()) + noise, corr


@pytest.mark.filterwarnings("ignore:z disagrees with corr for")
@pytest.mark.parametrize("seed", range(3))
def test_many_flips_give_no_false_sets_and_hide_no_opposite_effects(seed):
    z, corr = blocks(seed, {2: 8, 32: -8, 62: 30, 65: -30})
    z[[0, 3, 34, 36, 91, 108]] *= -1
    found = select_from_summary(z, corr, 1e5)
    assert found.select() == [2, 32, 62, 65] and len(found.credible_sets()) == 4
    assert {0, 3, 34, 36} <= {*found.left_out_}
