"""How near stock ``SVI`` with ``TraceGraph_ELBO`` comes to the optimum that `fit` finds.

    python -m benchmarks.svi [WORK ...] [--seeds 5] [--steps 1000000]

Every loop takes 800 steps of Adam at 0.03. A gap is between keep probabilities. `--steps` is the
length of the work "equation7", the paper's own algorithm.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO, TraceGraph_ELBO
from torch import Tensor

from pyro_dropout import GLM, MLP, VAR, FastELBO, Posterior, fit
from pyro_dropout._data.design import as_design
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import BlockGuide, FORGuide

STEPS, STEP_SIZE = 800, 0.03

Figures = dict[str, float]


def train(model: Any, guide: Any, *data: Any, particles: int) -> tuple[Posterior, Figures]:
    elbo = TraceGraph_ELBO(particles, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": STEP_SIZE}), elbo)
    start = time.process_time()
    for _ in range(STEPS):
        svi.step(*data)
    return Posterior(model, guide), {"seconds": time.process_time() - start}


def gaps(first: dict[str, Tensor], second: dict[str, Tensor]) -> Figures:
    gap = torch.cat([(first[name] - second[name]).abs().flatten() for name in first])
    return {"largest gap": float(gap.max()), "mean gap": float(gap.mean())}


def against_fit(make: Callable[[], Any], *data: Any, particles: int) -> tuple[Posterior, Figures]:
    model, other = make(), make()
    guide, best = FORGuide(model), fit(other, FORGuide(other), *data)
    posterior, figures = train(model, guide, *data, particles=particles)
    # The fast path takes a layer's units for independent, and so undervalues a network of SVI's.
    drawn = Trace_ELBO(10_000, max_plate_nesting=1, vectorize_particles=True)
    elbo = drawn if isinstance(model, MLP) else FastELBO()
    with torch.no_grad():
        bounds = [-elbo.loss(p.model, p.guide, *data) for p in (best, posterior)]
    figures["bound below fit's"] = bounds[0] - bounds[1]
    return posterior, gaps(posterior.keep_prob(), best.keep_prob()) | figures


def paper_task(seed: int) -> tuple[Any, Any]:
    train, test = make_maeda(2000, seed=3 * seed), make_maeda(20_000, seed=3 * seed + 2)
    return (torch.as_tensor(train.x), torch.as_tensor(train.y).float()), test


def accuracy(posterior: Posterior, test: Any) -> float:
    return 100 * float((posterior.log_density(test.x, test.y) > np.log(0.5)).float().mean())


def readme(seed: int, _: Any) -> Figures:
    x = torch.randn(300, 10)
    y = torch.bernoulli(torch.sigmoid(3 * x[:, 0]))
    return against_fit(lambda: GLM(10), x, y, particles=1)[1]


def paper(seed: int, _: Any) -> Figures:
    data, test = paper_task(seed)
    posterior, figures = against_fit(lambda: GLM(1000), *data, particles=8)
    return figures | {"accuracy": accuracy(posterior, test)}


def var(seed: int, options: Any) -> Figures:
    series = torch.randn(300, 3)
    first = torch.tensor([[0.5, 0.0, 0.0], [0.4, 0.3, 0.0], [0.0, 0.0, 0.4]])
    for t in range(2, len(series)):
        series[t] += first @ series[t - 1]
        series[t, 2] -= 0.4 * series[t - 2, 1]
    data = VAR(3, 3).lagged(series)
    return against_fit(lambda: VAR(3, 3, "edge"), *data, particles=options.particles)[1]


def network(seed: int, options: Any) -> Figures:
    x = torch.randn(300, 6)
    y = x[:, 0].abs() + torch.sin(2 * x[:, 1]) + 0.3 * torch.randn(300)
    data = x, (y - y.mean()) / y.std()
    posterior, figures = against_fit(
        lambda: MLP(6, (8,), "normal"), *data, particles=options.particles
    )
    keep = posterior.keep_prob()["z"]
    figures["wrong inputs"] = int(((keep > 0.5) != (torch.arange(6) < 2)).sum())
    return figures | {"R²": 1 - float((posterior.predict(x) - data[1]).square().mean())}


def own_model(seed: int, options: Any) -> Figures:
    """Plain Pyro, with no fast path. The best factorised guide comes from enumeration."""
    x, weight = torch.randn(100, 8), torch.tensor([1.0, -0.6, 0.3, 0.2, 0.2, 0.2, 0.1, 0.1])
    y = x[:, :3] @ weight[:3] + torch.randn(100)

    def model(x: Tensor, y: Tensor) -> None:
        z = pyro.sample("z", dist.Bernoulli(0.3).expand([8]).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal((x * z * weight).sum(-1), 1.0), obs=y)

    masks = torch.tensor(list(itertools.product([0.0, 1.0], repeat=8)))
    log_joint = dist.Bernoulli(0.3).log_prob(masks).sum(1)
    log_joint -= 0.5 * ((masks * weight) @ x.T - y).square().sum(1)
    keep = torch.full((8,), 0.5)
    for j in list(range(8)) * 50:
        others = torch.where(masks > 0, keep, 1 - keep).index_fill(1, torch.tensor(j), 1).prod(1)
        keep[j] = (others * (2 * masks[:, j] - 1) @ log_joint).sigmoid()
    posterior, figures = train(model, FORGuide(model), x, y, particles=options.particles)
    return gaps(posterior.keep_prob(), {"z": keep}) | figures


def enumerated(posterior: Posterior, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Return p(z_j = 1 | y) with the weights integrated out, at the fitted noise and priors."""
    model: Any = posterior.model
    masks = torch.tensor(list(itertools.product([0.0, 1.0], repeat=x.shape[1])))
    with posterior.replay():
        noise, layer = model.likelihood.scale(), model.linear
        slab = layer.prior_variance(as_design(x), noise, None).sqrt()
        marginal = dist.LowRankMultivariateNormal(
            layer.param("bias").expand(len(y)), x * masks[:, None] * slab, noise.expand(len(y)) ** 2
        )
        prior = dist.Bernoulli(layer.prior.probability()).log_prob(masks).sum(1)
        return {"z": (marginal.log_prob(y) + prior).softmax(0) @ masks}


def blocks(seed: int, options: Any) -> Figures:
    x = torch.randn(200, 6)
    x[:, 1] = 0.995 * x[:, 0] + 0.1 * x[:, 1]
    y = 0.4 * (x[:, 0] + x[:, 1]) + 0.5 * x[:, 2] + torch.randn(200)
    figures = {}
    for path in ("fit", "SVI"):
        bounds = []
        for name, blocks in (("FORGuide", None), ("BlockGuide", [[0, 1]])):
            model = GLM(6, "normal")
            guide = BlockGuide(model, blocks) if blocks else FORGuide(model)
            if path == "fit":
                posterior = fit(model, guide, x, y)
            else:
                posterior = train(model, guide, x, y, particles=options.particles)[0]
            bounds.append(-FastELBO().loss(model, guide, x, y))
            gap = gaps(posterior.keep_prob(), enumerated(posterior, x, y))["largest gap"]
            figures[f"{path}, {name}'s largest gap"] = gap
        figures[f"{path}, gain in the bound"] = bounds[1] - bounds[0]
    return figures


def equation7(seed: int, options: Any) -> Figures:
    """One row and one mask a step, at step sizes from the paper's grid (section 6.2)."""
    data, test = paper_task(seed)

    def schedule(start: float, half_life: float) -> Any:
        return pyro.optim.LambdaLR(
            {
                "optimizer": torch.optim.SGD,
                "optim_args": {"lr": start / len(data[1])},
                "lr_lambda": lambda t: 1 / (1 + t / half_life),
            }
        )

    model, start = GLM(1000, occam=False, fit_intercept=False), time.process_time()
    posterior = fit(
        model,
        FORGuide(model, baseline=False, logits=False),
        *data,
        method="score",
        batch_size=1,
        num_particles=1,
        optim=schedule(1e-3, 1e4),
        rate_optim=schedule(1e-3, 1e5),
        delta=1e-3,
        max_steps=options.steps,
        tol=0,
    )
    seconds, keep = time.process_time() - start, posterior.keep_prob()["z"]
    return {
        "ms a step": 1000 * seconds / options.steps,
        "accuracy": accuracy(posterior, test),
        "mean keep, informative": float(keep[:100].mean()),
        "mean keep, others": float(keep[100:].mean()),
    }


WORKS = {w.__name__: w for w in (readme, paper, var, network, own_model, blocks, equation7)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("works", nargs="*", default=list(WORKS), metavar="WORK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--particles", type=int, default=8, help="but for readme and paper")
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| Work | Figure | Median | Range over the seeds |\n|---|---|---|---|")
    for name in options.works:
        runs = []
        for seed in range(options.seeds):
            pyro.set_rng_seed(seed)
            runs.append(WORKS[name](seed, options))
        for figure in runs[0]:
            low, middle, high = np.quantile([run[figure] for run in runs], [0, 0.5, 1])
            print(f"| {name} | {figure} | {middle:.3g} | {low:.3g} to {high:.3g} |", flush=True)


if __name__ == "__main__":
    main()
