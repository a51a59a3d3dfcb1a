"""Masked networks against the same networks trained plainly and with dropout.

    python -m benchmarks.images DATA results.jsonl [--work mlp lenet resnet] [--validate]

DATA holds images/mnist.npz. Each result is appended to the file as it comes, and a second call
goes on where the first stopped. ``--validate`` holds out training rows in place of the test rows.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.images_networks import lenet, mlp, resnet
from benchmarks.networks import read
from pyro_dropout.nn import MaskedModule

#: The network, its epochs, its batch size and the number of runs. All methods get the same.
WORK = {"resnet": (resnet, 60, 64, 3), "mlp": (mlp, 30, 256, 1), "lenet": (lenet, 10, 128, 1)}

DRAWS = 20

Result = dict[str, Any]


def load(data: Path, work: str, run: int, validate: bool) -> list[Tensor]:
    """Return the training inputs, the held-out inputs, and their labels."""
    if work == "resnet":
        x, y = load_digits(return_X_y=True)
        x = x.reshape(-1, 1, 8, 8).astype("float32") / 16
        split = train_test_split(x, y, test_size=0.25, stratify=y, random_state=0)
        if validate:
            x, y = split[0], split[2]
            split = train_test_split(x, y, test_size=0.2, stratify=y, random_state=run)
    else:
        mnist = np.load(data / "images" / "mnist.npz")
        split = [mnist[key][:, None].astype("float32") / 255 for key in ("x_train", "x_test")]
        split += [mnist[key].astype("int64") for key in ("y_train", "y_test")]
        if validate:
            split = [*np.split(split[0], [50_000]), *np.split(split[2], [50_000])]
    return list(map(torch.tensor, split))


def step(net: nn.Module, adam: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
    loss = cross_entropy(net(x), y)
    adam.zero_grad()
    (loss + net.penalty() if isinstance(net, MaskedModule) else loss).backward()
    adam.step()


def train_plainly(net: nn.Module, loader: DataLoader, epochs: int) -> None:
    adam = torch.optim.Adam(net.parameters(), 2e-3, fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(adam, epochs * len(loader))
    for _ in range(epochs):
        for x, y in loader:
            step(net, adam, x, y)
            decay.step()
    net.eval()


@torch.no_grad()
def score(predict: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Result:
    """`predict` returns logits, or log-probabilities up to a constant."""
    logits = torch.cat([predict(part) for part in x.split(500)])
    error = (logits.argmax(1) != y).double().mean()
    return {"error %": 100 * float(error), "log-loss": float(cross_entropy(logits, y))}


def size(net: nn.Module) -> Result:
    weights = [p for p in net.parameters() if p.dim() > 1]
    inputs = "-".join(str(weight.shape[1]) for weight in weights)
    return {"weights": sum(weight.numel() for weight in weights), "inputs": inputs}


def race(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[float, float]:
    """Return each one's median milliseconds. They take turns, and so meet the same load."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(15):
        for function, taken in zip((first, second), times, strict=True):
            start = time.process_time()
            for _ in range(5):
                function()
            taken.append(200 * (time.process_time() - start))
    return float(np.median(times[0])), float(np.median(times[1]))


def measure(work: str, method: str, split: list[Tensor]) -> Iterator[Result]:
    (build, epochs, batch, _), (x, x_test, y, y_test) = WORK[work], split
    batches = BatchSampler(RandomSampler(x), batch, drop_last=True)
    loader = DataLoader(TensorDataset(x, y), None, sampler=batches)
    net = build(dropout=method == "dropout").to(memory_format=torch.channels_last)
    if method == "step":
        nets = (net, MaskedModule(net, n_rows=len(x)))
        adams = (torch.optim.Adam(each.parameters(), fused=True) for each in nets)
        plain, ours = race(*map(partial(partial, step, x=x[:batch], y=y[:batch]), nets, adams))
        yield {"row": "step", "ms": ours, "plain ms": plain, "ratio": ours / plain}
    elif method == "masked":
        masked = MaskedModule(net, n_rows=len(x)).fit(loader, cross_entropy, epochs=epochs)
        yield {"row": "masked, mean", **score(masked, x_test, y_test)}

        def averaged(part: Tensor) -> Tensor:
            return masked.sample(part, DRAWS).log_softmax(-1).logsumexp(0)

        yield {"row": "masked, sample", **score(averaged, x_test, y_test)}
        small = masked.pruned(x[:8])
        with torch.no_grad():
            plain, ours = race(partial(net.eval(), x[:batch]), partial(small, x[:batch]))
        speed = {"ms": ours, "plain ms": plain, "ratio": ours / plain}
        yield {"row": "pruned", **score(small, x_test, y_test), **size(small), **speed}
    else:
        train_plainly(net, loader, epochs)
        yield {"row": method, **score(net, x_test, y_test), **size(net)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    held_out = "validation" if options.validate else "test"
    for work in options.work:
        for run in range(WORK[work][3]):
            split = load(options.data, work, run, options.validate)
            for method in ("masked", "plain", "dropout", "step"):
                key = {"work": work, "held out": held_out, "run": run, "method": method}
                if any(key.items() <= row.items() for row in read(options.results)):
                    continue
                torch.manual_seed(run)
                rows = list(measure(work, method, split))
                with options.results.open("a") as file:
                    file.writelines(json.dumps(key | row) + "\n" for row in rows)
    table = pd.DataFrame(read(options.results)).drop(columns="method")
    print(table.set_index(["work", "held out", "run", "row"]).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
