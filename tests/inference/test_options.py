"""What `fit` says about options that make no sense, and about fits that go wrong."""

import pyro.optim
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout import fit
from pyro_dropout.guides import FORGuide
from tests.cases import make_glm, simulate


def run(likelihood="normal", **options):
    model = make_glm(likelihood, 6)
    return fit(model, FORGuide(model), *simulate(likelihood, 50), **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "slow"),
        ("batch_size", 0),
        ("num_particles", 2.5),
        ("max_steps", 0),
        ("warmup", -1),
        ("delta", "1/T"),
        ("delta", -1),
        ("tol", float("nan")),
        ("alternate", (1,)),
        ("alternate", (1, 0)),
        ("checkpoint_every", "often"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        run(**{name: value})


def test_torchs_own_optimiser_is_refused_with_an_example():
    with pytest.raises(TypeError, match=r"pyro\.optim\.Adam"):
        run(optim=torch.optim.SGD([torch.zeros(1)]))


def test_the_step_limit_warns_at_the_users_line():
    with pytest.warns(ConvergenceWarning, match="Raise max_steps") as caught:
        posterior = run(max_steps=2)
    assert (len(posterior.losses), posterior.converged, caught[0].filename) == (2, False, __file__)


def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="lower the step size"):
        run(optim=pyro.optim.SGD({"lr": 1e6}))


def test_a_batch_as_large_as_the_data_is_the_full_batch():
    torch.manual_seed(1)
    whole = run()
    torch.manual_seed(1)
    assert run(batch_size=50).losses == whole.losses


def test_an_optimiser_may_change_the_gradients_in_place():
    posterior = run(optim=pyro.optim.ClippedAdam({"lr": 0.05}), max_steps=10, tol=0)
    assert posterior.losses[-1] < posterior.losses[0]


def test_progress_is_shown_only_when_asked_for(capsys):
    run(max_steps=2, tol=0)
    assert not capsys.readouterr().err
    run(max_steps=2, tol=0, progress=True)
    assert "Fitting" in capsys.readouterr().err


def test_a_fit_works_inside_no_grad():
    with torch.no_grad():
        assert run().keep_prob()["z"][0] > 0.99
