import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from pyro_dropout.nn import MaskedModule
from tests.nn.setting import Calling, masked_with

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def batches(*tensors):
    return list(zip(*(tensor.split(100) for tensor in tensors), strict=True))


def small(n_out=3):
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, n_out))


def accuracy(net, task):
    return float((net(task[2]).argmax(1) == task[3]).float().mean())


def test_fit_finds_the_inputs_and_a_smaller_network(fitted, task):
    keep, pruned = fitted.keep_prob(), fitted.pruned(task[0][:2])
    assert (keep["0"] > 0.5).tolist() == [True, True] + [False] * 6
    assert pruned[1].num_features <= 32
    assert not fitted.training and accuracy(fitted, task) > 0.95
    assert accuracy(pruned, task) == pytest.approx(accuracy(fitted, task), abs=0.005)


def test_draws_disagree_near_the_boundary_and_agree_far_from_it(fitted):
    x = torch.zeros(2, 8)
    x[:, :2] = torch.tensor([[0.0, -1.0], [1.5, -1.0]])
    near, far = fitted.sample(x, 100).softmax(-1)[..., 1].std(0)
    assert near > 0.02 and far < near / 5


def test_a_channel_that_normalisation_hides_is_kept_in_every_draw(task):
    """In training, noise on the only channel's mask cancels. In a draw, to drop it loses all."""
    layers = nn.Conv1d(1, 4, 1), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(32, 3)
    masked = MaskedModule(nn.Sequential(*layers), n_rows=1000)
    masked.fit(batches(task[0][:, None], task[1]), cross_entropy, epochs=50, lr=0.01)
    assert masked.keep_prob()["0"].item() > 0.995
    right = masked.sample(task[2][:, None], 30).argmax(-1) == task[3]
    assert right.float().mean(1).min() > 0.8


def test_a_users_own_loop_does_the_same(task):
    masked = MaskedModule(small(), n_rows=1000)
    adam = torch.optim.Adam(masked.parameters(), 0.03)
    for step, (x, y) in enumerate(batches(*task[:2]) * 50):
        adam.zero_grad()
        (cross_entropy(masked(x), y) + masked.penalty(progress=step / 500)).backward()
        adam.step()
    assert (masked.keep_prob()["0"] > 0.5).tolist() == [True, True] + [False] * 6
    assert accuracy(masked.eval(), task) > 0.95


def test_a_pretrained_network_starts_as_it_was(fitted, task):
    pretrained = fitted.pruned(task[0][:2])
    masked = MaskedModule(pretrained, n_rows=1000)
    assert accuracy(masked.eval(), task) == pytest.approx(accuracy(pretrained, task), abs=0.02)


def test_a_fit_that_leans_on_its_noise_warns():
    """The weights are zero, so only noise through the ReLU gives the target, |x|."""
    net = nn.Sequential(nn.Linear(1, 400, bias=False), nn.ReLU(), nn.Linear(400, 1, bias=False))
    nn.init.zeros_(net[0].weight)
    nn.init.constant_(net[2].weight, 1 / 16)
    x = torch.randn(100, 1)
    with pytest.warns(UserWarning, match="leans on its noise"):
        masked_with(net, {"0": 1.0}).fit([(x, x.abs())], mse_loss, epochs=1, lr=1e-6)


def test_uor_learns_one_rate_for_each_layer(task):
    masked = MaskedModule(small(), n_rows=1000, guide="uor")
    masked.fit(batches(*task[:2]), cross_entropy, epochs=25, lr=0.02)
    first, second = (keep.unique() for keep in masked.keep_prob().values())
    assert len(first) == len(second) == 1 and first != second
    assert accuracy(masked, task) > 0.9


def test_a_loss_with_parameters_learns_them(task):
    class Gaussian(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_scale = nn.Parameter(torch.zeros(()))

        def forward(self, output, y):
            return mse_loss(output, y) / (2 * self.log_scale).exp() / 2 + self.log_scale

    x, loss = task[0], Gaussian()
    y = x[:, :1] + 0.3 * torch.randn(1000, 1)
    MaskedModule(nn.Linear(8, 1), n_rows=1000).fit(batches(x, y), loss, epochs=25, lr=0.03)
    assert loss.log_scale.exp().item() == pytest.approx(0.3, rel=0.1)


def test_a_collapse_warns_wherever_the_result_is_used(task):
    x, masked = task[0], MaskedModule(small(1), n_rows=1000)
    with pytest.warns(UserWarning, match="collapsed"):
        masked.fit(batches(x, 1e-3 * x[:, :1]), mse_loss, epochs=30)
    with pytest.warns(UserWarning, match="collapsed"):
        masked.sample(x[:1], 1)
    with pytest.warns(UserWarning, match="collapsed"):
        masked.pruned(torch.zeros(1, 8))


def test_weights_that_faded_under_kept_masks_are_a_collapse_too(task):
    masked = MaskedModule(small(), n_rows=1000)
    masked.net[2].weight.data *= 1e-7
    with pytest.warns(UserWarning, match="collapsed: '2'"):
        masked.sample(task[0][:3], 1)


def test_an_optimiser_without_the_masks_is_warned_of(task):
    masked = MaskedModule(small(), n_rows=1000)
    (cross_entropy(masked(task[0]), task[1]) + masked.penalty()).backward()
    masked.keep_prob()
    torch.optim.Adam(masked.net.parameters(), 0.1).step()
    with pytest.warns(UserWarning, match="still at their start"):
        masked.keep_prob()


def test_the_push_survives_a_short_run_and_does_not_swamp_clipping(task):
    masked = MaskedModule(nn.Sequential(nn.Linear(8, 900), nn.Linear(900, 3)), n_rows=1000)
    masked.penalty(progress=0.9).backward()
    assert nn.utils.clip_grad_norm_(masked.parameters(), 1) < 1
    masked.fit(batches(*task[:2]), cross_entropy, epochs=2)
    assert masked.keep_prob()["1"].min() > 0.999


def test_a_wrong_n_rows_warns_and_the_bar_shows(task, capsys):
    with pytest.warns(UserWarning, match="n_rows is 100, but the loader gave 1,000"):
        masked = MaskedModule(small(), n_rows=100)
        masked.fit(batches(*task[:2]), cross_entropy, epochs=1, progress=True)
    assert "Fitting" in capsys.readouterr().err


X, Y = torch.ones(4, 8), torch.zeros(4, dtype=torch.long)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"loader": iter([(X, Y)])}, TypeError, "needs a length"),
        ({"loader": []}, ValueError, "no batches"),
        ({"loader": [X]}, ValueError, r"must be \(x, y\)"),
        ({"loader": [{"x": X, "y": Y}]}, ValueError, "collate_fn"),
        ({"loader": [(X * torch.nan, Y)]}, FloatingPointError, "nan at step 0"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, ValueError, "mean over the batch"),
        ({"loss": nn.CrossEntropyLoss(reduction="sum")}, ValueError, "mean over the batch"),
        ({"epochs": 0}, ValueError, "epochs"),
        ({"lr": -1.0}, ValueError, "lr"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(change, error, message):
    masked = MaskedModule(small(), n_rows=4)
    before = copy.deepcopy(masked.state_dict())
    with pytest.raises(error, match=message):
        masked.fit(**{"loader": [(X, Y)], "loss": cross_entropy, "epochs": 1, **change})
    torch.testing.assert_close(masked.state_dict(), before)


def test_a_short_run_is_about_as_good_as_plain_training(task):
    plain = small()
    masked = MaskedModule(plain, n_rows=1000)
    masked.fit(batches(*task[:2]), cross_entropy, epochs=5, lr=0.02)
    adam = torch.optim.Adam(plain.parameters(), 0.02)
    for x, y in batches(*task[:2]) * 5:
        adam.zero_grad()
        cross_entropy(plain(x), y).backward()
        adam.step()
    assert accuracy(masked, task) > accuracy(plain, task) - 0.05
    assert all(keep.min() > 0.5 for keep in masked.keep_prob().values())


def test_a_frozen_backbone_stays_in_evaluation_mode_until_it_is_thawed(task):
    backbone = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).requires_grad_(False)
    net = nn.Sequential(backbone, nn.BatchNorm1d(8), nn.Linear(8, 3)).eval()
    with pytest.warns(UserWarning, match="Frozen"):
        masked = MaskedModule(net, n_rows=1000).fit(batches(*task[:2]), cross_entropy, epochs=1)
    torch.testing.assert_close(masked.net[0].state_dict(), backbone.state_dict(), rtol=0, atol=0)
    assert masked.net[1].running_mean.any()
    assert masked.requires_grad_().train().net[0][1].training


def test_inputs_and_outputs_may_be_dicts(task):
    def function(batch, idle, head):
        return {"logits": head(batch["x"] + idle(batch["x"])), "attention": None}

    net = Calling(function, idle=nn.Linear(8, 8), head=nn.Linear(8, 3))
    masked, rows = masked_with(net, {"layers.idle": 0.0}, n_rows=1000), {"x": task[2]}
    loader = [({"x": x}, y) for x, y in batches(*task[:2])]
    masked.fit(loader, lambda output, y: cross_entropy(output["logits"], y), epochs=1)
    assert masked.sample(rows, 2)["logits"].shape == (2, 500, 3)  # And no collapse is claimed.
    torch.testing.assert_close(masked.pruned(rows)(rows), masked(rows), rtol=0, atol=1e-4)
