import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.optim import Adam
from scipy import stats

from pyro_dropout import GLM, VAR, FastELBO, fit
from pyro_dropout._core.moments import Moments
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout.guides import FORGuide, VARGuide
from pyro_dropout.likelihoods._shocks import Shocks


def second_lag_drives():
    """Series 1 follows series 0 two periods later, and nothing else goes on."""
    series = torch.randn(300, 3, dtype=torch.float64)
    series[2:, 1] += 0.8 * series[:-2, 0]
    return series


def test_rows_hold_the_lags_in_order_and_then_the_same_periods_exog():
    series = torch.arange(8.0).reshape(4, 2)
    x, y = VAR(2, 2, n_exog=1).lagged(series, 100 + series[:, :1])
    assert x.tolist() == [[2, 3, 0, 1, 104], [4, 5, 2, 3, 106]]
    assert y.tolist() == [[4, 5], [6, 7]]


@pytest.mark.parametrize(
    ("mask", "place"), [("target", [1, 1]), ("source", [1, 0]), ("edge", [1, 1, 0])]
)
def test_each_kind_of_mask_finds_the_one_effect(mask, place):
    model = VAR(3, 3, mask).double()
    keep = fit(model, FORGuide(model), *model.lagged(second_lag_drives())).keep_prob()["z"]
    assert (keep > 0.9).nonzero().tolist() == [place]


@pytest.mark.parametrize("tie", ["lag", "series", "product"])
def test_tied_rates_are_tied_and_favour_the_effect(tie):
    model = VAR(3, 3).double()
    keep = fit(model, VARGuide(model, tie), *model.lagged(second_lag_drives())).keep_prob()["z"]
    assert torch.linalg.matrix_rank(keep) == 1
    assert (keep == keep[:, :1]).all() == (tie == "lag")
    assert (keep == keep[:1]).all() == (tie == "series")
    assert keep[1, 1] == keep.max()


def test_stock_svi_with_sampled_masks_finds_the_effect():
    model = VAR(3, 2).double()
    guide, rows = VARGuide(model, "product"), model.lagged(second_lag_drives())
    elbo = TraceGraph_ELBO(num_particles=16, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, guide, Adam({"lr": 0.1, "betas": (0.9, 0.9)}), elbo)
    for _ in range(100):
        svi.step(*rows)
    keep = guide.keep_prob()["z"]
    assert keep[1, 1] == keep.max() > 0.8


def test_minibatches_average_to_the_whole_bound():
    whole, part = (VAR(3, 2, "edge", n_rows=n).double() for n in (None, 298))
    x, y = whole.lagged(second_lag_drives())
    halves = [FastELBO().loss(part, FORGuide(part), x[k::2], y[k::2]) for k in (0, 1)]
    assert np.mean(halves) == pytest.approx(FastELBO().loss(whole, FORGuide(whole), x, y))


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("mask", ["target", "source", "edge"])
def test_predictive_shapes_when_draws_rows_and_series_are_equally_many(mask, parallel):
    model = VAR(4, 4, mask)
    x, _ = model.lagged(torch.randn(8, 4))
    draws = Predictive(model, guide=FORGuide(model), num_samples=4, parallel=parallel)(x)
    assert draws["y"].shape == (4, 4, 4)


@pytest.mark.parametrize("hidden", [(), (3,), (3, 2)])
@pytest.mark.parametrize("mask", ["target", "source", "edge"])
def test_a_simulations_step_is_the_models_own_mean(mask, hidden):
    model = VAR(2, 2, mask, n_exog=1, hidden_layer_sizes=hidden).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
        x = torch.randn(6, 5, dtype=torch.float64)
        drawn = poutine.replay(model, poutine.trace(FORGuide(model)).get_trace(x))
        trace = poutine.trace(poutine.mask(drawn, mask=False)).get_trace(x)
        sites = {
            name: site["value"][None]
            for name, site in trace.iter_stochastic_nodes()
            if name[0] == "z"
        }
        step = Dynamics.at(model, sites, torch.ones(2)).step(x)
    torch.testing.assert_close(step[0], trace.nodes["y"]["fn"].mean)


def test_a_dropped_edge_cannot_pass_through_the_hidden_units():
    model = VAR(2, 1, "edge", hidden_layer_sizes=(5, 4))
    masks = {
        "z": torch.tensor([[[1.0, 0.0], [1.0, 1.0]]]),
        "z_1": torch.ones(5, 8),
        "z_2": torch.ones(4, 2),
    }
    dynamics = Dynamics.at_mean(model, masks, torch.ones(2))
    first, second = dynamics.step(torch.tensor([[0.5, -3.0], [0.5, 3.0]]))[0]
    assert first[0] == second[0] and first[1] != second[1]


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_shocks_with_missing_cells_have_scipys_marginal_density(heavy_tails):
    matrix = np.array([[2.0, 0.8, 0.3], [0.8, 1.0, -0.2], [0.3, -0.2, 0.5]])
    shocks = Shocks(3, correlated=True, heavy_tails=heavy_tails).double()
    shocks.set_matrix(torch.tensor(matrix))
    y = torch.tensor([[0.3, -1.0, 2.0], [np.nan, 0.5, 1.0], [1.5, np.nan, np.nan]]).double()
    with torch.no_grad():
        noise = shocks.noise()
        found = shocks.log_prob(y, torch.zeros_like(y), *noise)[:, 0]
    for row, value in zip(y.numpy(), found, strict=True):
        seen = ~np.isnan(row)
        part = matrix[seen][:, seen]
        law = (
            stats.multivariate_t(shape=part, df=float(noise[1]))
            if heavy_tails
            else stats.multivariate_normal(cov=part)
        )
        assert value == pytest.approx(law.logpdf(row[seen]), abs=1e-6)


def test_the_t_bound_lies_just_below_the_expected_log_likelihood():
    shocks = Shocks(3, correlated=False, heavy_tails=True).double()
    y = torch.randn(20, 3, dtype=torch.float64)
    f = Moments(torch.zeros_like(y), torch.full_like(y, 0.1))
    with torch.no_grad():
        bound = shocks.closed_form(y, f, *shocks.noise())
        draws = shocks.log_prob(y, f.perturb(torch.randn(20_000, 20, 3)), *shocks.noise())
    gap = (draws.mean(0) - bound).mean()
    assert 0 < gap < 0.03


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VAR(2, 0), "lags must be"),
        (lambda: VAR(2, 1, "edges"), "mask must be one of"),
        (lambda: VAR(2, 3).lagged(torch.zeros(3, 2)), "more rows than the 3 lags"),
        (lambda: VAR(2, 1, n_exog=1).lagged(torch.zeros(5, 2)), r"exog must be shaped \(5, 1\)"),
        (lambda: VARGuide(VAR(2, 1), tie="both"), "tie must be one of"),
        (lambda: VARGuide(GLM(3)), r"shaped \(lags, series\)"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
