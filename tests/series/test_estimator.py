import copy
import pickle
import random

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from pyro_dropout import DropoutVAR
from pyro_dropout._series import dynamics
from pyro_dropout._series.findings import lag_probability
from tests.series.made_up import SHOP, noise, shop, simulate


def test_edges_drivers_and_lags(shop_var):
    edge = shop_var.edges().iloc[0]
    assert len(shop_var.edges()) == 1 and len(shop_var.edges(min_prob=0)) == 6
    assert (edge["source"], edge["target"], edge["lag"]) == ("orders", "sales", 2)
    assert edge["probability"] == shop_var.edge_prob_[1, 0] > 0.99
    assert edge["effect"] == pytest.approx(0.7, abs=0.15)
    assert shop_var.drivers("sales").index[0] == "orders"
    assert (shop_var.lag_prob_ > 0.5).tolist() == [True, True, False, False]
    with pytest.raises(ValueError, match="the series are 'orders', 'sales', 'rain'"):
        shop_var.drivers("Sales")


def test_a_lags_probability_is_its_bayes_factor_at_odds_of_one_to_the_lag():
    prior = np.full((3, 200), 0.05)
    assert_allclose(lag_probability(prior, prior), [1 / 2, 1 / 3, 1 / 4])
    # One mask: odds of 4 against prior odds of 1/4.
    assert_allclose(lag_probability(np.array([[0.8]]), np.array([[0.2]])), 16 / 17)


def test_units_and_column_order_do_not_matter(shop_var):
    scale = np.array([1e6, 1e-6, -3.0])
    var = DropoutVAR(4).fit((shop() * scale + 1e3 * scale).iloc[:, ::-1])
    assert_allclose(var.edge_prob_[::-1, ::-1], shop_var.edge_prob_, atol=0.01)
    assert_allclose(var.coefs_[:, ::-1, ::-1] * scale / scale[:, None], shop_var.coefs_, atol=0.01)
    assert_allclose(
        var.forecast(3).mean.iloc[:, ::-1] / scale - 1e3, shop_var.forecast(3).mean, atol=0.05
    )


def test_history_is_matched_by_name(shop_var):
    found = shop_var.forecast(3, shop().iloc[-4:, ::-1].assign(other=1))
    assert found.mean.equals(shop_var.forecast(3).mean)
    with pytest.raises(ValueError, match="at least 4 rows; got 3"):
        shop_var.forecast(3, shop(3))


def test_no_lag_reaches_across_runs():
    # Each run starts far from where the last one ended, and then halves at every step.
    runs = noise(240, 2).reshape(40, 6, 2)
    runs[:, 0] *= 20
    var = DropoutVAR(1, likelihood="normal").fit(simulate([0.5 * np.eye(2)], runs))
    assert_allclose(var.coefs_[0], 0.5 * np.eye(2), atol=0.03)
    assert_allclose(var.sigma_u_, np.eye(2), atol=0.3)


def test_a_season_stands_out_among_the_lags():
    coefs = np.zeros((12, 2, 2))
    coefs[11] = 0.7 * np.eye(2)
    var = DropoutVAR(14).fit(simulate(coefs, noise(400, 2)))
    assert np.flatnonzero(var.lag_prob_ > 0.9).tolist() == [11]
    assert_allclose(var.coefs_, [*coefs, *0 * coefs[:2]], atol=0.1)


@pytest.mark.filterwarnings("ignore:.*unstable")
def test_an_effect_of_changes_is_found_in_levels():
    changes = noise(200, 3)
    changes[1:, 1] += 0.6 * changes[:-1, 0]
    var = DropoutVAR(4, transform=None, seasonal=None).fit(changes.cumsum(0))
    assert_allclose(var.coefs_[:2, 1, 0], [0.6, -0.6], atol=0.2)


@pytest.mark.parametrize("options", [{}, {"guide": "lag"}, {"prior_keep": 1}], ids=str)
def test_a_responses_band_allows_for_collinear_lags(options):
    series = simulate([[[1.5]], [[-0.6]]], noise(500, 1))
    draws = DropoutVAR(2, **options).fit(series).irf(1).paths[:, 1, 0, 0]
    # The standard error of an AR(2)'s first coefficient. Independent weights give a third of it.
    assert draws.std() == pytest.approx(((1 - 0.6**2) / 500) ** 0.5, rel=0.2)


def test_heavy_tails_are_learned():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=(1000, 3)) / np.sqrt(rng.chisquare(4, (1000, 1)) / 4)
    var = DropoutVAR(2).fit(simulate(SHOP, shocks))
    lower, upper = var.forecast(1, num_samples=10_000).interval(0.5)
    assert_allclose((upper - lower) / 2, 0.741, rtol=0.1)  # The upper quartile of t(4).
    assert var.model_.likelihood.noise()[1].item() == pytest.approx(4, abs=1)


def test_growth_by_iteration_agrees_with_the_roots(shop_var, monkeypatch):
    with shop_var._fit_record.system.draws(30, 0) as draws:
        exact = draws.growth()
        monkeypatch.setattr(dynamics, "MOST_EIGENVALUES", 0)
        assert_allclose(draws.growth(), exact, atol=0.01)


def test_hidden_units_find_an_edge_that_no_line_can():
    series = noise(300, 3)
    series[1:, 1] = 0.5 * series[1:, 1] + np.abs(series[:-1, 0])
    assert DropoutVAR(1).fit(series).edge_prob_[1, 0] < 0.5
    var = DropoutVAR(1, hidden_layer_sizes=(8,)).fit(series)
    assert var.converged_
    assert var.edges(0.9)[["source", "target"]].to_numpy().tolist() == [[0, 1]]
    for value in (-1.5, 0.0, 1.5):
        assert var.forecast(1, [[value, 1, 0]]).mean[0, 1] == pytest.approx(abs(value), abs=0.3)
    assert var.unstable_share_ == 0 and np.isfinite(var.irf(3, orth=True).paths).all()
    assert_array_equal(pickle.loads(pickle.dumps(var)).forecast(2).paths, var.forecast(2).paths)


@pytest.mark.parametrize(
    "options",
    [
        {"mask": "target"},
        {"mask": "source"},
        {"guide": "product"},
        {"guide": "series"},
        {"prior_keep": 0.1},
    ],
    ids=str,
)
def test_other_masks_and_guides_recover_the_effect(options):
    var = DropoutVAR(2, **options).fit(shop(400))
    assert var.keep_prob_[1, 1, 0] > 0.9
    assert_allclose(var.coefs_, SHOP, atol=0.15)


@pytest.mark.parametrize(
    "options", [{"guide": "uor"}, {"guide": "fixed"}, {"guide": "lag"}, {"prior_keep": 1}], ids=str
)
def test_guides_that_treat_all_series_alike_forecast_but_list_no_edges(options):
    var = DropoutVAR(2, **options).fit(shop())
    assert_allclose(var.forecast(20).mean.iloc[-1], 50, atol=0.6)
    with pytest.raises(ValueError, match="keep probabilit"):
        var.drivers("sales")


def test_a_fit_repeats_and_leaves_global_state_alone(shop_var):
    pyro.param("mine", torch.ones(1))
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    again = clone(shop_var).fit(shop())
    assert_array_equal(again.forecast(2).paths, shop_var.forecast(2).paths)
    assert DropoutVAR(1, random_state=None).fit(shop()).irf(1).paths.any()
    assert torch.equal(before[0], torch.get_rng_state()) and before[2] == random.getstate()
    assert_array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002
    assert pyro.param("mine") == 1


def test_copies_forecast_the_same_whatever_becomes_of_their_model(shop_var):
    for twin in (copy.deepcopy(shop_var), pickle.loads(pickle.dumps(shop_var))):
        twin.model_.reset_parameters()
        assert_array_equal(twin.forecast(2).paths, shop_var.forecast(2).paths)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda var: var.forecast(0), "steps must be"),
        (lambda var: var.forecast(1, exog_future=[[1.0]]), "fitted without exog"),
        (lambda var: var.forecast(1).interval(90), "level must lie"),
        (lambda var: var.irf(1, order=["rain", "sales", "orders"]), "orth=True"),
        (lambda var: var.fevd(1, order=["rain", "sales"]), "each series once"),
        (lambda var: var.edges(50), "min_prob"),
    ],
)
def test_bad_arguments_are_named(shop_var, call, message):
    with pytest.raises(ValueError, match=message):
        call(shop_var)


def test_sampled_masks_reach_the_same_edge_and_a_step_limit_is_warned_of():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        var = DropoutVAR(2, method="score", max_steps=150).fit(shop())
    assert var.edges().iloc[0][["source", "target"]].tolist() == ["orders", "sales"]
    assert not var.converged_


def test_a_network_with_too_few_steps_is_warned_of():
    with pytest.warns(ConvergenceWarning, match="max_steps=5 is too few"):
        assert not DropoutVAR(1, hidden_layer_sizes=2, max_steps=5).fit(shop()).converged_


def test_no_hidden_layers_may_be_none():
    assert not DropoutVAR(1, hidden_layer_sizes=None).fit(shop(60)).model_.layers


def test_an_unfitted_model_says_so():
    for call in (DropoutVAR().edges, lambda: DropoutVAR().forecast(1)):
        with pytest.raises(NotFittedError):
            call()
