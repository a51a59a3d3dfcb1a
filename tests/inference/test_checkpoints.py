"""A fit that is cut off resumes, and only as the fit that it was."""

import subprocess
import sys
import time
import zipfile

import pyro.optim
import pytest
import scipy.sparse
import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout import GLM, Stream, fit
from pyro_dropout._core import archive
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FixedGuide, FORGuide, UORGuide
from tests.cases import make_glm, simulate


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


def run(x, y, likelihood="normal", family=FORGuide, settings=None, **options):
    model = make_glm(likelihood, x.shape[1], **settings or {})
    return fit(model, family(model), x, y, **options)


def momentum():
    return pyro.optim.SGD({"lr": 1e-4, "momentum": 0.9})


def schedule():
    sgd = {"optimizer": torch.optim.SGD, "optim_args": {"lr": 1e-4}}
    return pyro.optim.LambdaLR({**sgd, "lr_lambda": lambda step: 1 / (1 + step)})


@pytest.mark.parametrize(
    ("likelihood", "options"),
    [
        ("poisson", dict),
        ("normal", lambda: {"warmup": 8, "alternate": (2, 1)}),
        ("normal", lambda: {"optim": momentum(), "rate_optim": schedule()}),
    ],
)
def test_a_resumed_fit_takes_the_steps_of_an_unbroken_one(path, likelihood, options):
    x, y = simulate(likelihood)
    whole = run(x, y, likelihood, max_steps=10, tol=0, **options())
    run(x, y, likelihood, max_steps=4, tol=0, checkpoint=path, **options())
    resumed = run(x, y, likelihood, max_steps=10, tol=0, checkpoint=path, **options())
    assert resumed.losses == pytest.approx(whole.losses, rel=1e-7)
    torch.testing.assert_close(resumed.params, whole.params, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", [{"batch_size": 50}, {"method": "score"}])
def test_a_random_fit_goes_on_from_where_it_was(path, options):
    x, y = simulate("normal")
    first = run(x, y, max_steps=10, tol=0, checkpoint=path, **options)
    second = run(x, y, max_steps=20, tol=0, checkpoint=path, **options)
    assert (len(second.losses), second.losses[:10]) == (20, first.losses)
    assert second.elbo > first.elbo


def test_a_finished_fit_is_read_back_and_a_stricter_one_goes_on(path):
    x, y = simulate("normal")
    first = run(x, y, checkpoint=path, tol=1e-3)
    again = run(x, y, checkpoint=path, tol=1e-3)
    assert (again.losses, again.elbo, again.converged) == (first.losses, first.elbo, True)
    assert len(run(x, y, checkpoint=path, tol=1e-9).losses) > len(first.losses)


def test_the_step_limit_still_warns_after_a_resume(path):
    x, y = simulate("normal")
    for _ in range(2):
        with pytest.warns(ConvergenceWarning):
            assert len(run(x, y, checkpoint=path, max_steps=3).losses) == 3


def one_cell(values):
    values = values.clone()
    values.view(-1)[-7] += 0.1
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"x": one_cell(x)}, "other data"),
        (lambda x, y: {"y": one_cell(y)}, "other data"),
        (lambda x, y: {"x": x.flip(0)}, "other data"),
        (lambda x, y: {"sample_weight": torch.rand(len(y))}, "other data"),
        (lambda x, y: {"x": x[1:], "y": y[1:]}, "number of rows was 400, not 399"),
        (lambda x, y: {"batch_size": 10}, "batch_size was None, not 10"),
        (lambda x, y: {"seed": 1}, "seed was 0"),
        (lambda x, y: {"family": UORGuide}, "guide was 'FixedGuide'"),
        (lambda x, y: {"family": lambda model: FixedGuide(model, 0.6)}, "other settings"),
        (lambda x, y: {"settings": {"ridge": 1.0}}, "other settings"),
        (lambda x, y: {"settings": {"prior_keep": 0.2}}, "other settings"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(path, change, message):
    x, y = simulate("normal", 400)
    same = {"x": x, "y": y, "family": FixedGuide, "settings": {"prior_keep": 0.5}}
    run(**same, checkpoint=path, max_steps=4, tol=0)
    before, changed = path.read_bytes(), change(x, y)
    changed["settings"] = {**same["settings"], **changed.get("settings", {})}
    with pytest.raises(ValueError, match=message):
        run(**{**same, **changed}, checkpoint=path)
    assert path.read_bytes() == before


def test_the_same_numbers_resume_in_any_form(path):
    x, y = simulate("normal")
    x = ((x - x.mean(0)) / x.std(0, correction=0)).numpy()
    first = run(x, y, checkpoint=path, max_steps=3, tol=0)
    for steps, form in enumerate((scipy.sparse.csr_array, Stream), 4):
        later = run(form(x), y, checkpoint=path, max_steps=steps, tol=0)
        assert later.losses[:3] == first.losses


@pytest.mark.parametrize("kind", ["notes", "model", "cut"])
def test_another_file_is_never_overwritten(path, kind):
    x, y = simulate("normal")
    if kind == "notes":
        path.write_text("my notes")
    elif kind == "model":
        archive.write(path, "DropoutRegressor", {})
    else:
        run(x, y, checkpoint=path)
        path.write_bytes(path.read_bytes()[:-100])
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not a checkpoint"):
        run(x, y, checkpoint=path)
    assert path.read_bytes() == before


def test_what_cannot_be_saved_fails_at_the_start(path):
    x, y = simulate("normal")
    with pytest.raises(FileNotFoundError):
        run(x, y, checkpoint=path / "no such folder" / "file", tol=0, warmup=10**9)
    with pytest.raises(TypeError, match="get_state"):
        run(x, y, checkpoint=path, optim=lambda params: None)


CHILD = """
import sys
from pyro_dropout import GLM, fit
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FORGuide
x, y, _ = make_maeda(100, n_features=20, n_informative=5, shift=1)
model = GLM(20).double()
fit(model, FORGuide(model), x.astype(float), y, warmup=5, tol=0, max_steps=10**9,
    checkpoint=sys.argv[1], checkpoint_every=0)
"""


def steps_saved(path):
    return len(archive.read(path)[1]["items"][-1][1]["items"][0][1]) if path.exists() else 0


def test_a_killed_process_leaves_a_checkpoint_that_resumes(path):
    with subprocess.Popen([sys.executable, "-c", CHILD, path]) as child:
        try:
            deadline = time.monotonic() + 300
            while steps_saved(path) < 10 and child.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            child.kill()
    taken = steps_saved(path)
    assert taken >= 10
    assert all(name.endswith((".json", ".npy")) for name in zipfile.ZipFile(path).namelist())

    x, y, _ = make_maeda(100, n_features=20, n_informative=5, shift=1)
    options = {"warmup": 5, "tol": 0, "max_steps": taken + 10}
    model = GLM(20).double()
    resumed = fit(model, FORGuide(model), x.astype(float), y, checkpoint=path, **options)
    whole = fit(model, FORGuide(model), x.astype(float), y, **options)
    assert resumed.losses == pytest.approx(whole.losses, rel=1e-8)
