"""The ArviZ container, on whichever ArviZ is installed."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from pyro_dropout._variational.draws import Draws
from pyro_dropout._variational.export import to_inference_data
from tests.arviz_versions import az, loo_elpd

DRAWS, ROWS = 2000, 30
Y = np.random.default_rng(0).normal(1.0, 1.0, ROWS)


def normal_mean(prior_sd):
    """Exact draws for y ~ N(mean, 1), mean ~ N(0, prior_sd^2)."""
    rng = np.random.default_rng(1)
    precision = ROWS + prior_sd**-2
    mean = rng.normal(Y.sum() / precision, precision**-0.5, DRAWS)
    posterior = Draws(
        {"mean": mean, "z": rng.random((DRAWS, 2)) < [0.2, 0.9]},
        {"y": rng.normal(mean[:, None], 1, (DRAWS, ROWS))},
        {"y": stats.norm.logpdf(Y, mean[:, None]).astype(np.float32)},
        {"y": Y},
    )
    return to_inference_data(
        posterior,
        Draws({"mean": rng.normal(0, prior_sd, DRAWS)}, {}),
        [],
        held_out=False,
        dims={"z": ("feature",), "y": ("row",)},
        coords={"feature": ["age", "<dose>"]},
    )


def test_groups_get_one_chain_and_the_given_labels():
    data = normal_mean(10)
    assert dict(data["posterior"]["z"].sizes) == {"chain": 1, "draw": DRAWS, "feature": 2}
    assert data["observed_data"]["y"].dims == ("row",)
    assert not hasattr(data, "prior_predictive")


def test_summary_of_boolean_draws_gives_their_share_by_name():
    means = az.summary(normal_mean(10), var_names=["z"], kind="stats")["mean"].astype(float)
    assert dict(means) == pytest.approx({"z[age]": 0.2, "z[<dose>]": 0.9}, abs=0.04)


def test_loo_equals_the_closed_form():
    precision = ROWS - 1 + 10.0**-2
    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / precision, np.sqrt(1 + 1 / precision)).sum()
    assert loo_elpd(normal_mean(10)) == pytest.approx(exact, abs=0.15)


def test_compare_prefers_the_prior_that_allows_the_truth():
    table = az.compare({"pinned at 0": normal_mean(0.01), "free": normal_mean(10)})
    assert list(table.index) == ["free", "pinned at 0"]


def test_importing_the_module_leaves_arviz_unloaded():
    code = "import sys, pyro_dropout._variational.export; sys.exit('arviz' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
