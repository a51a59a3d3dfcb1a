"""No tensor is left on the CPU by mistake, as far as that can be told without a GPU."""

import pytest
import scipy.sparse
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pyro_dropout import GLM, MLP, DropoutClassifier, Stream, fit
from pyro_dropout._inference.placing import place
from pyro_dropout.guides import FORGuide
from tests.cases import LIKELIHOODS, make_glm, simulate

FORMS = {"dense": lambda x: x, "sparse": scipy.sparse.csr_array, "stream": Stream}
FACTORIES = [
    "arange",
    "as_tensor",
    "empty",
    "eye",
    "full",
    "linspace",
    "ones",
    "rand",
    "randn",
    "randperm",
    "tensor",
    "zeros",
]


class NoStrays(TorchFunctionMode):
    """Take a tensor made without ``device=`` to be elsewhere, and like CUDA refuse to mix it."""

    def __init__(self):
        super().__init__()
        self.strays = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        result = function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name in ("__getitem__", "__setitem__", "copy_") or name.startswith("new_"):
            tensors = tensors[:1]
        strays = [tensor for tensor in tensors if id(tensor) in self.strays]
        if name == "to" and not all(isinstance(arg, torch.dtype) for arg in args[1:]):
            return result.clone() if strays and result is args[0] else result
        if name == "cpu":
            result = result.clone()
            self.strays[id(result)] = result
        elif len(strays) < len(tensors):
            assert not any(tensor.dim() for tensor in strays), f"{name} mixes devices"
        elif (strays or name in FACTORIES) and kwargs.get("device") is None:
            self.strays.update({id(leaf): leaf for leaf in tree_leaves(result)})
        return result


def check(model, x, y, **options):
    guide = FORGuide(model)
    with NoStrays():
        posterior = fit(model, guide, x, y, device="cpu", max_steps=2, tol=0, **options)
        assert posterior.predict(x, num_samples=2).isfinite().all()


def test_the_check_sees_a_stray_tensor():
    x = torch.ones(3)
    with NoStrays():
        assert (x + torch.ones(3).to(x) + torch.ones(3, device=x.device) + torch.ones(())).all()
        with pytest.raises(AssertionError, match="mixes devices"):
            x + 2 * torch.ones(3)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_each_likelihood(likelihood):
    check(make_glm(likelihood, 6), *simulate(likelihood, 30))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"batch_size": 10, "method": "score"}])
def test_each_form_of_input(form, options):
    x, y = simulate("normal", 30)
    check(make_glm("normal", 6, groups=[0, 0, 1, 2, 3, -1]), FORMS[form](x.numpy()), y, **options)


def test_a_network():
    check(MLP(6, 3), *simulate("bernoulli", 30), warmup=2)


def test_a_hand_written_models_parameters_and_data_are_moved():
    model, guide = torch.nn.Linear(2, 1), FORGuide(GLM(2))
    rows = place(model, guide, ((torch.ones(3, 2),), {"y": torch.ones(3)}), "meta", False)
    moved = [*model.parameters(), *guide.parameters(), rows.call[0][0], rows.call[1]["y"]]
    assert all(tensor.is_meta for tensor in moved)


def test_the_default_estimator():
    x, y = (values.numpy() for values in simulate("bernoulli", 60, 2))
    with NoStrays():
        assert DropoutClassifier(always_keep=[1]).fit(x, y).score(x, y) > 0.6
