"""A fit honours what a user adds to the library's models, or says why it cannot."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer import SVI
from pyro.poutine.messenger import Messenger

from pyro_dropout import GLM, MLP, FastELBO, MaskedLinear, Stream, fit, likelihoods
from pyro_dropout.guides import FORGuide
from tests.cases import make_glm, simulate

STEPS = {"max_steps": 12, "tol": 0, "warmup": 1}


def replace_method(model, note):
    method = model.predictor
    model.predictor = lambda *args: note() or method(*args)


@pytest.mark.parametrize(
    "attach",
    [
        lambda model, note: model.linear.register_forward_pre_hook(note),
        lambda model, note: model.likelihood.register_forward_hook(note),
        lambda model, note: model.linear.weight.register_hook(note),
        replace_method,
    ],
)
def test_a_hook_runs_at_every_step(attach):
    model, calls = make_glm("normal", 6), []
    attach(model, lambda *_: calls.append(1))
    fit(model, FORGuide(model), *simulate("normal", 40), **STEPS)
    assert len(calls) >= STEPS["max_steps"]


def test_a_handler_around_the_fit_sees_every_step():
    class Count(Messenger):
        calls = 0

        def _pyro_sample(self, msg):
            self.calls += msg["name"] == "y"

    model = make_glm("normal", 6)
    with Count() as count:
        fit(model, FORGuide(model), *simulate("normal", 40), **STEPS)
    assert count.calls >= STEPS["max_steps"]


@pytest.mark.parametrize("options", [{}, {"warm_start": True}, {"method": "score", **STEPS}, None])
def test_frozen_parameters_keep_their_values(options):
    model, (x, y) = make_glm("normal", 6), simulate("normal", 40)
    guide = FORGuide(model, init_keep_prob=0.3).requires_grad_(False)
    model.likelihood.log_scale.requires_grad_(False).fill_(0.25)
    if options is None:
        SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), FastELBO()).step(x, y)
    else:
        fit(model, guide, x, y, **options)
    assert model.likelihood.log_scale.item() == 0.25
    assert guide.keep_prob()["z"].tolist() == pytest.approx([0.3] * 6)
    assert model.linear.weight.any()


class WithTorchLayer(torch.nn.Module):
    def __init__(self, register):
        super().__init__()
        self.register, self.first = register, torch.nn.Linear(6, 3)
        self.head, self.likelihood = MaskedLinear("head", 3, 1), likelihoods.Normal()

    def forward(self, x, y=None):
        if self.register:
            pyro.module("first", self.first)
        return self.likelihood(self.head(self.first(x.float())), y)


def test_a_layer_that_would_stay_untrained_is_named():
    data, model = simulate("normal", 40), WithTorchLayer(register=False)
    with pytest.warns(UserWarning, match=r"not train 'first\.weight'") as caught:
        fit(model, FORGuide(model), *data, **STEPS)
    assert caught[0].filename == __file__
    model.first.requires_grad_(False)
    with warnings.catch_warnings(action="error"):
        for quiet in (model, WithTorchLayer(register=True)):
            fit(quiet, FORGuide(quiet), *data, **STEPS)


def test_a_guide_that_does_not_match_the_model_is_named():
    model, network, data = GLM(6, "normal"), MLP(6, (3,), "normal"), simulate("normal", 40)
    with pytest.raises(TypeError, match=r"FORGuide\(model\)"):
        fit(model, FORGuide, *data)
    with pytest.raises(ValueError, match="disagree at site 'z'"):
        fit(model, FORGuide(GLM(1)), *data)
    with pytest.warns(UserWarning, match="in model but not guide"):
        fit(network, FORGuide(network, sites=[network.mask_sites()[0].name]), *data, **STEPS)


def test_an_optimisers_class_is_refused_and_a_plateau_scheduler_gets_the_loss():
    model, data = make_glm("normal", 6), simulate("normal", 40)
    with pytest.raises(TypeError, match=r"pyro\.optim\.Adam"):
        fit(model, FORGuide(model), *data, optim=torch.optim.Adam)
    optim = pyro.optim.ReduceLROnPlateau({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.1}})
    losses = fit(model, FORGuide(model), *data, optim=optim, **STEPS).losses
    assert optim.optim_objs[model.linear.weight].best == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("method", ["gaussian", "sample"])
def test_new_rows_must_be_scaled_as_the_training_stream_was(method):
    model, (x, y) = make_glm("normal", 6), simulate("normal", 40)
    stream, new = Stream(x.numpy()), x.numpy()[:10]
    posterior = fit(model, FORGuide(model), stream, y)
    with pytest.raises(ValueError, match="scale_like"):
        posterior.predict(Stream(new), method=method)
    whole = posterior.predict(Stream(x.numpy()), method=method)
    some = posterior.predict(Stream(new, scale_like=stream), method=method)
    torch.testing.assert_close(some, whole[:10], atol=0.2 * (method == "sample") + 1e-5, rtol=0)


def test_a_folder_from_dask_is_read_in_order_and_without_its_row_numbers(tmp_path):
    for part in range(12):
        frame = pd.DataFrame({"a": [part]}, index=pd.Index([part], name="__null_dask_index__"))
        frame.to_parquet(tmp_path / f"part.{part}.parquet", index=True)
    with pytest.warns(UserWarning, match="counting order"):
        stream = Stream(tmp_path)
    assert stream.shape == (12, 1)
    assert np.array_equal(stream.read("a"), np.arange(12))
