"""`Posterior.to_arviz` feeds ArviZ's summary, predictive plots and LOO."""

import arviz as az
import numpy as np
import pytest

from pyro_dropout import DropoutRegressor, DropoutVAR, FastELBO, Posterior, fit, load
from pyro_dropout.guides import FixedGuide, FORGuide
from tests import arviz_versions, cases


def fitted(likelihood, occam=True, n_rows=60, **options):
    x, y = cases.simulate(likelihood, n_rows, 3, **options)
    model = cases.make_glm(likelihood, 3, occam, **options)
    return fit(model, FORGuide(model), x, y), x, y


@pytest.mark.parametrize(
    ("likelihood", "n_outputs"), [*((name, 1) for name in cases.LIKELIHOODS), ("normal", 2)]
)
def test_every_group_has_its_shape(likelihood, n_outputs):
    posterior, x, y = fitted(likelihood, **({"n_outputs": 2} if n_outputs == 2 else {}))
    data = posterior.to_arviz(x, y, num_samples=20)
    for group in ("posterior_predictive", "prior_predictive"):
        assert data[group]["y"].shape == (1, 20, *y.shape)
    for group in ("posterior", "prior"):
        assert set(data[group].data_vars) == {"z", "z_weight"}
        assert data[group]["z"].shape == (1, 20, 3)
    assert data["log_likelihood"]["y"].shape == (1, 20, 60)
    assert np.array_equal(data["observed_data"]["y"], y)


def test_summary_plot_and_loo():
    posterior, x, y = fitted("normal", n_rows=200)
    data = posterior.to_arviz(x, y, num_samples=2000)
    means = az.summary(data, var_names=["z"], kind="stats")["mean"].astype(float)
    assert means.to_numpy() == pytest.approx(posterior.keep_prob()["z"].numpy(), abs=0.04)
    assert arviz_versions.predictive_plot(data) > 0
    # LOO pays about one nat for the one weight that was drawn.
    optimism = float(posterior.log_density(x, y).sum()) - arviz_versions.loo_elpd(data)
    assert 0.4 < optimism < 2.5


def test_the_log_likelihood_belongs_to_the_same_draws_and_the_prior_ignores_the_data():
    posterior, x, y = fitted("normal")
    data, model = posterior.to_arviz(x, y, num_samples=2000), posterior.model
    z, w = (data["posterior"][name].values[0] for name in ("z", "z_weight"))
    f = (z * w[..., 0]) @ x.numpy().T + model.linear.bias.item()
    sigma = model.likelihood.scale().item()
    expected = -0.5 * ((y.numpy() - f) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
    assert data["log_likelihood"]["y"].values[0] == pytest.approx(expected)
    prior = {name: data["prior"][name].values[0] for name in ("z", "z_weight")}
    assert prior["z"].mean() == pytest.approx(model.linear.prior.probability().item(), abs=0.03)
    assert prior["z_weight"].std() == pytest.approx(cases.slab_scale(model, x)[0].item(), rel=0.05)


def test_the_papers_model_exports_its_log_likelihood_only_for_held_out_rows():
    posterior, x, y = fitted("normal", occam=False)
    assert not hasattr(posterior.to_arviz(x, y, num_samples=5), "log_likelihood")
    assert hasattr(posterior.to_arviz(x, y, num_samples=5, held_out=True), "log_likelihood")


def test_without_y_there_are_only_predictions():
    posterior, x, _ = fitted("normal")
    data = posterior.to_arviz(x[:4], num_samples=5)
    assert data["posterior_predictive"]["y"].shape == (1, 5, 4)
    assert not hasattr(data, "observed_data")


def test_a_loop_of_ones_own_reaches_arviz_with_labels():
    x, y = cases.simulate("normal", 60, 3)
    model = cases.make_glm("normal", 3)
    guide = FORGuide(model)
    cases.train(model, guide, FastELBO(), x, y, steps=10)
    posterior, keep = Posterior(model, guide), guide.keep_prob()["z"]
    before = posterior.predict(x)
    cases.train(model, guide, FastELBO(), x, y, steps=3)
    assert posterior.predict(x).equal(before)
    assert posterior.keep_prob()["z"].equal(keep)
    labels = {"coords": {"input": ["a", "b", "c"]}, "dims": {"z": ["input"]}}
    data = posterior.to_arviz(x, y, num_samples=20, **labels)
    assert list(az.summary(data, var_names=["z"], kind="stats").index) == ["z[a]", "z[b]", "z[c]"]


def test_fixed_keep_probabilities_withhold_loo_and_say_why():
    x, y = cases.simulate("normal", 60, 3)
    model = cases.make_glm("normal", 3)
    posterior = fit(model, FixedGuide(model), x, y)
    with pytest.warns(UserWarning, match="no posterior"):
        data = posterior.to_arviz(x, y, num_samples=5)
    assert not hasattr(data, "log_likelihood")
    assert "compare" in data["posterior"].attrs["log_likelihood_withheld"]
    assert hasattr(posterior.to_arviz(x, y, num_samples=5, held_out=True), "log_likelihood")
    keeps_all = fit(model, FixedGuide(model, 1.0), x, y)
    assert hasattr(keeps_all.to_arviz(x, y, num_samples=5), "log_likelihood")


@pytest.mark.filterwarnings("ignore:The log-likelihood is left out")
@pytest.mark.parametrize("guide", ["for", "fixed"])
@pytest.mark.parametrize("kind", [DropoutRegressor, DropoutVAR])
def test_a_saved_estimator_keeps_or_withholds_loo_as_it_did(kind, guide, tmp_path):
    x, y = (values.numpy() for values in cases.simulate("normal", 60, 2))
    data = (x, y) if kind is DropoutRegressor else (x,)
    estimator = kind(guide=guide).fit(*data)
    estimator.save(tmp_path / "model.pdo")
    for one in (estimator, load(tmp_path / "model.pdo")):
        assert hasattr(one.to_arviz(*data, num_samples=5), "log_likelihood") == (guide == "for")
