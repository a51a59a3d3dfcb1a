"""Which edges and links a fit with no options finds, and how sure it is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from statsmodels.tsa.api import VAR

from pyro_dropout import DropoutVAR, load
from pyro_dropout._series.links import Together
from pyro_dropout._series.reading import Columns
from tests.report.reading import Page
from tests.series.made_up import MONTHLY, noise, shop, simulate


def chain(length=300, seed=0):
    """Within a period a moves b, and b moves c the other way. A period later a moves d."""
    values = noise(length, 4, seed)
    values[:, 1] += 0.8 * values[:, 0]
    values[:, 2] -= 0.8 * values[:, 1]
    values[1:, 3] += 0.5 * values[:-1, 0]
    return pd.DataFrame(values, columns=list("abcd"))


@pytest.fixture(scope="module")
def var():
    return DropoutVAR().fit(chain())


def test_select_takes_the_longest_list_that_holds_its_rate():
    var = DropoutVAR().fit(simulate([0.13 * np.tri(6, k=-1)], noise(200, 6)))
    likely, counts = var.edges(), []
    expected = (1 - likely["probability"]).expanding().mean()
    for fdr in (0.01, 0.05, 0.4):
        counts.append((expected <= fdr).sum())
        assert var.select(fdr).equals(likely.head(counts[-1]))
    assert counts[0] < counts[-1]
    with pytest.raises(ValueError, match="fdr"):
        var.select(10)


@pytest.mark.parametrize("kind", ["seasonal", "integrated", "turbulent"])
def test_what_series_merely_share_makes_few_edges(kind):
    real = false = 0
    for seed in range(3):
        shocks = noise(200, 5, seed)
        if kind == "turbulent":
            shocks *= np.exp(simulate([[[0.9]]], 0.4 * noise(200, 1, seed + 10)))
        shocks[1:, 1] += 0.6 * shocks[:-1, 0]
        values = (shocks + 0.3).cumsum(0) if kind == "integrated" else shocks
        values += 20 * np.resize(MONTHLY, 200)[:, None] * (kind == "seasonal")
        months = pd.period_range("2000-01", periods=200, freq="M")
        edges = DropoutVAR().fit(pd.DataFrame(values, months)).select(0.1)
        found = len(edges.query("source == 0 and target == 1"))
        real, false = real + found, false + len(edges) - found
    assert real == 3 and false <= 2  # Of 57 absent edges.


def test_near_copies_share_an_edge():
    for seed in range(3):
        values = noise(200, 3, seed)
        values[:, 1] = values[:, 0] + 0.01 * values[:, 1]
        values[1:, 2] += 0.5 * values[:-1, 0]
        assert_allclose(DropoutVAR().fit(values).edge_prob_[2, :2], 0.5, atol=0.2)


def test_probabilities_coefficients_and_draws_are_of_one_posterior():
    series = simulate([0.15 * np.tri(4)], noise(150, 4))
    var = DropoutVAR(2).fit(series)
    draws = var.to_arviz(series).posterior
    z, coefs = (np.concatenate(draws[name].to_numpy()) for name in ("z", "coefs"))
    assert ((var.edge_prob_ > 0.2) & (var.edge_prob_ < 0.8)).any()
    assert_allclose(z.mean(0), var.keep_prob_, atol=0.06)
    assert_allclose(z.any(1).mean(0), var.edge_prob_, atol=0.06)
    assert_allclose(coefs.mean(0), var.coefs_, atol=0.02)
    assert ((coefs != 0) == (z != 0)).all()
    assert_allclose(var.irf(1).paths[:, 1].std(0), coefs[:, 0].std(0), atol=0.02)


def test_strength_ranks_certain_edges_whatever_their_units():
    values = noise(2000, 3)
    values[1:, 2] += 0.3 * values[:-1, 0] + 0.9 * values[:-1, 1]
    var = DropoutVAR().fit(values * [1e-3, 1e4, 7])
    assert (var.edge_prob_[2, :2] > 0.99).all()
    assert_allclose(var.edge_strength_[2, :2] ** 0.5, [0.3, 0.9], atol=0.07)
    assert var.edges()["source"].tolist()[:2] == [1, 0]


def test_links_are_the_partial_correlations_of_least_squares_shocks(var):
    precision = linalg.inv(VAR(chain().to_numpy()).fit(1).sigma_u)
    expected = -precision / np.outer(*[precision.diagonal() ** 0.5] * 2)
    table = var.links(min_prob=0).sort_values(["first", "second"])
    assert_allclose(table["partial_correlation"], expected[np.triu_indices(4, 1)], atol=0.02)
    assert set((var.links()["first"] + var.links()["second"])[:2]) == {"ab", "bc"}
    assert table.set_index(["first", "second"])["probability"]["a", "c"] < 0.5


def test_the_probabilities_of_links_are_calibrated():
    """Among 20 pairs of series, every second one has a link as wide as the narrowest slab."""
    rng, rows, surprise, variance = np.random.default_rng(0), 400, 0, 0
    for _ in range(20):
        true = np.tanh(rng.normal(0, 4 / rows**0.5, 10))
        covariance = linalg.block_diag(*([[1, r], [r, 1]] for r in true))
        shocks = stats.multivariate_normal(cov=covariance).rvs(rows, rng)
        together = Together(np.corrcoef(shocks.T), np.full((20, 20), rows))
        likely = together.table(Columns(list(range(20)), False)).query("probability > 0.5")
        is_real = likely["first"] // 2 == likely["second"] // 2
        surprise += (is_real - likely["probability"]).sum()
        variance += (likely["probability"] * (1 - likely["probability"])).sum()
    assert variance > 2 and abs(surprise) < 3 * variance**0.5


def test_one_series_a_constant_and_a_copy_have_finite_links():
    assert DropoutVAR(1).fit(noise(50, 1)).links(0).empty
    series = shop(80).assign(rain=1.0, twice=2 * shop(80)["orders"])
    links = DropoutVAR(1).fit(series).links(0)
    assert tuple(links.iloc[0][:2]) == ("orders", "twice")
    assert np.isfinite(links.iloc[:, 2:]).all(axis=None)
    assert not links.query("first == 'rain' or second == 'rain'")["probability"].any()


def test_edges_and_links_are_saved_and_reported(var, tmp_path):
    var.save(tmp_path / "var.pdo")
    twin = load(tmp_path / "var.pdo")
    assert twin.select().equals(var.select()) and twin.links().equals(var.links())
    twin.report(chain(), tmp_path / "page.html", steps=1, fdr=0.05)
    findings = Page(tmp_path / "page.html")["findings"]
    assert "at most 5% expected to be false" in findings and "move together" in findings
    assert "The past of a helps to predict d." in findings
    assert "Graph of edges and links" in (tmp_path / "page.html").read_text("utf-8")


def test_a_model_that_is_not_sampled_says_that_it_is_too_sure(shop_var):
    assert any("too sure" in text for text in DropoutVAR(1, guide="product").fit(shop()).notices_)
    assert not any("too sure" in text for text in shop_var.notices_)
