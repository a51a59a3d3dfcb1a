"""A replay gives what the function itself would, or is not used."""

import subprocess
import sys

import pyro
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout import GLM, MLP, fit
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.recording import Recorded, recorder
from pyro_dropout._variational.rows import Rows
from pyro_dropout.guides import FORGuide
from tests.cases import LIKELIHOODS, make_glm, simulate


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *args):
        self.calls += 1
        return self.function(*args)


def replays(function, inputs, watched=()):
    """Assert that every call is right, and return how many did not run the function."""
    counted = Counted(function)
    recorded = Recorded(counted, watched, enabled=True)
    for x in inputs:
        torch.testing.assert_close(recorded(x), function(x), equal_nan=True)
    return len(inputs) - counted.calls


def written_in_place(x):
    a, b = x * 2, x * 2
    a[0] += 1
    return [a, b, torch.zeros(x.shape).add_(x)]


STEPS = [
    lambda a, b: a + b,
    lambda a, b: torch.sub(a, b, alpha=0.3),
    lambda a, b: torch.addcmul(a, a, b, value=0.5),
    lambda a, b: a * b.sum(),
    lambda a, b: a / (2 + b.sum(0).sigmoid()),
    lambda a, b: (1 - a.clamp(-1, 1)).clamp(min=0.1).log(),
    lambda a, b: (a @ b.T.to(a) @ a).tanh(),
    lambda a, b: torch.where(a >= 0, a, b.to(a)),
    lambda a, b: a.sum(-1, keepdim=True).expand(3, 4) * 1 + 0,
    lambda a, b: torch.cat([a[:, :1], b[:, 1:].to(a)], 1),
    lambda a, b: a.T.reshape(3, 4) ** 2,
    lambda a, b: a.float() + b.double().mean(),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), st.booleans())
def test_any_chain_of_operations_replays_with_its_gradient(steps, double):
    weight = torch.randn(3, 4, dtype=torch.float64 if double else torch.float32).requires_grad_()

    def function(x):
        value = weight * x
        for step in steps:
            value = step(value, weight).tanh()
        return [value, *torch.autograd.grad(value.sum(), weight)]

    counted = Counted(function)
    recorded = Recorded(counted, [weight], enabled=True)
    for _ in range(4):
        x = torch.randn_like(weight)
        weight.data.normal_()
        torch.testing.assert_close(recorded(x), function(x), rtol=1e-3, atol=1e-4)
    assert counted.calls == 2


@pytest.mark.parametrize("width", [4, 20_000])  # Small tensors go through NumPy.
def test_changes_in_place_are_neither_merged_nor_carried_over(width):
    assert replays(written_in_place, torch.randn(5, 3, width)) == 3


def test_a_branch_that_changes_is_recorded_again():
    inputs = torch.tensor([1.0, 2, 3, -1, -2, -3])
    assert replays(lambda x: [x * 2 if x > 0 else x * 3], inputs) == 2


def test_other_shapes_run_the_function_and_keep_the_recording():
    assert replays(lambda x: [x.mean()], [torch.randn(n) for n in (3, 3, 5, 3)]) == 1


@pytest.mark.parametrize(
    "function",
    [lambda x: [torch.tensor(x.tolist())], lambda x: [x[x > 0].sum()], lambda x: [x.nonzero()]],
)
def test_what_cannot_be_recorded_still_gives_the_right_answer(function):
    assert replays(function, torch.randn(5, 6)) == 0


def test_random_draws_are_not_frozen():
    recorded = Recorded(lambda: [torch.randn(())], [], enabled=True)
    assert len({float(recorded()[0]) for _ in range(4)}) == 4


def test_a_large_computation_is_not_held(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BYTES", 1000)
    assert replays(lambda x: [x.exp().sum()], torch.randn(4, 200)) == 0


def models():
    for likelihood in LIKELIHOODS:
        yield likelihood, make_glm(likelihood, 6), False
    yield "normal", make_glm("normal", 6, groups=[0, 0, 1, 2, 1, -1]), True
    yield "bernoulli", make_glm("bernoulli", 6, occam=False), True
    yield "normal", MLP(6, (5,), "normal"), False


@pytest.mark.parametrize(("likelihood", "model", "sparse"), list(models()))
def test_each_model_is_replayed_and_gives_pyros_loss_and_gradients(likelihood, model, sparse):
    x, y = simulate(likelihood, 40)
    x = scipy.sparse.csr_array(x.relu().numpy()) if sparse else x
    args, kwargs = model.prepare(x, y, sample_weight=torch.rand(40))
    guide = FORGuide(model)
    problem = Problem(model, guide, Rows((args, kwargs)), "fast")
    problem._differentiate = counted = Counted(problem._differentiate)
    for _ in range(4):
        for p in problem.params:
            p.data += 0.1 * torch.randn_like(p)
        with pyro.validation_enabled(False):
            loss, gradients = problem.evaluate()
    assert counted.calls == 2
    expected = problem.elbo.differentiable_loss(model, guide, *args, **kwargs)
    tolerance = torch.finfo(expected.dtype).eps ** 0.5
    assert loss == pytest.approx(expected.item(), rel=tolerance)
    slopes = list(torch.autograd.grad(expected, problem.params))
    torch.testing.assert_close(gradients, slopes, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("options", [{}, {"batch_size": 16, "warmup": 10}])
def test_a_users_subclass_runs_at_every_step_and_ends_where_a_replay_does(options):
    class Watched(GLM):
        calls = 0

        def predictor(self, *args):
            self.calls += 1
            return super().predictor(*args)

    x, y = simulate("normal", 60)
    ours, theirs = GLM(6, "normal").double(), Watched(6, "normal").double()
    a, b = (fit(m, FORGuide(m), x, y, max_steps=14, tol=0, **options) for m in (ours, theirs))
    assert theirs.calls > 14
    assert a.losses == pytest.approx(b.losses, rel=1e-5)


def without_dispatch_modes(monkeypatch):
    monkeypatch.delitem(sys.modules, recorder.__name__)
    monkeypatch.delattr(torch.utils._python_dispatch, "TorchDispatchMode")


def without_schemas(monkeypatch):
    monkeypatch.setattr(recorder, "_describe", lambda op: op.renamed_schema)


@pytest.mark.parametrize(
    "change",
    [
        lambda monkeypatch: monkeypatch.setenv("PYRO_DROPOUT_REPLAY", "0"),
        without_dispatch_modes,
        without_schemas,
    ],
)
def test_the_model_itself_runs_when_asked_or_when_torch_lacks_a_private_name(change, monkeypatch):
    x, y = simulate("normal", 60)
    model, predictor = GLM(6, "normal").double(), Counted(GLM.predictor)
    monkeypatch.setattr(GLM, "predictor", lambda *args: predictor(*args))
    replayed = fit(model, FORGuide(model), x, y, max_steps=14, tol=0)
    assert predictor.calls < 14
    change(monkeypatch)
    predictor.calls = 0
    plain = fit(model, FORGuide(model), x, y, max_steps=14, tol=0)
    assert predictor.calls > 14
    assert plain.losses == pytest.approx(replayed.losses, rel=1e-5)


def test_importing_the_library_leaves_the_recorder_unloaded():
    code = f"import sys; from pyro_dropout import *; sys.exit({recorder.__name__!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
