"""Pretrained networks cut to a budget, beside Torch-Pruning's magnitude and Taylor importance.

    python -m benchmarks.pretrained DATA [--work half third minilm ...] [--validate] [--untuned]

DATA holds text/sst2_train.tsv.xz and text/sst2_dev.tsv.xz. The models are downloaded by name.
``--validate`` scores held-out training sentences in place of the development set, and
``--untuned`` leaves out the training.
"""

import argparse
import copy
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch_pruning
import transformers as hf
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from pyro_dropout.nn import MaskedModule

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

Batch = dict[str, Tensor]
Result = dict[str, Any]


def batches(rows: pd.DataFrame, name: str, size: int) -> list[Batch]:
    """Return batches of sentences of like length, in random order."""
    words = hf.AutoTokenizer.from_pretrained(name)
    rows = rows.iloc[pd.Series(map(len, words(list(rows.sentence)).input_ids)).argsort()]
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
    return [
        {**words(list(parts[i].sentence), **options), "labels": torch.tensor(list(parts[i].label))}
        for i in torch.randperm(len(parts), generator=torch.Generator().manual_seed(0))
    ]


def unlabelled(batch: Batch) -> Batch:
    return {key: value for key, value in batch.items() if key != "labels"}


def work(net: nn.Module, x: Any) -> int:
    """Torch's own count, which sees into an LSTM only without its fused kernel."""
    torch.backends.mkldnn.enabled = False
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        net(**unlabelled(x)) if isinstance(x, dict) else net(x)
    torch.backends.mkldnn.enabled = True
    return counter.get_total_flops()


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


@torch.no_grad()
def score(net: nn.Module, whole: nn.Module, test: list[Batch]) -> Result:
    """The two take turns on some of the batches, and so meet the same load."""
    right = torch.cat([net(**unlabelled(b)).logits.argmax(1) == b["labels"] for b in test])
    times = [[timed(partial(each, **b))[1] for each in (net, whole)] for b in test[:8]]
    ours, plain = map(sum, zip(*times, strict=True))
    size = work(net, test[0]) / work(whole, test[0])
    return {"accuracy": 100 * float(right.double().mean()), "size": size, "time": ours / plain}


def peer(net: Any, method: str, budget: float, rows: list[Batch]) -> nn.Module:
    """Cut each layer's heads and feed-forward units to the budget, by Torch-Pruning."""
    net = copy.deepcopy(net)
    importance = torch_pruning.importance.GroupMagnitudeImportance()
    if method == "taylor":
        importance = torch_pruning.importance.GroupTaylorImportance()
        for batch in rows:
            net(**batch).loss.backward()
    graph = torch_pruning.DependencyGraph().build_dependency(
        net, unlabelled(rows[0]), output_transform=lambda output: output.logits
    )
    heads = round(12 * budget)  # A head costs as much as 128 units.
    units, cuts = round(budget * 4608) - 128 * heads, []
    for block in net.distilbert.transformer.layer:
        for layer, width, kept in ((block.attention.q_lin, 64, heads), (block.ffn.lin1, 1, units)):
            cut, outputs = torch_pruning.prune_linear_out_channels, torch.arange(layer.out_features)
            worth = importance(graph.get_pruning_group(layer, cut, outputs.tolist()))
            worst = worth.view(-1, width).sum(1).argsort()[:-kept]
            cuts.append((layer, cut, outputs.view(-1, width)[worst].flatten().tolist()))
    for cut in cuts:
        graph.get_pruning_group(*cut).prune()
    net.zero_grad()
    return net


def tuned(net: nn.Module, loader: list[Batch]) -> nn.Module:
    """Train for one epoch, at about the step size that `fit` takes here."""
    adam = torch.optim.Adam(net.train().parameters(), 1e-4, fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(adam, len(loader))
    for batch in loader:
        adam.zero_grad()
        net(**batch).loss.backward()
        adam.step()
        decay.step()
    return net.eval()


def distilbert(
    budget: float, train: pd.DataFrame, test: pd.DataFrame, options: Any
) -> Iterator[Result]:
    """At a half nothing is trained. Below that, each method takes one epoch."""
    net = hf.AutoModelForSequenceClassification.from_pretrained(SST2)
    rows, tests = batches(long(train), SST2, 8), batches(test, SST2, 32)
    loader = batches(train, SST2, 32) if budget < 0.5 and not options.untuned else []
    for method in options.methods:
        torch.manual_seed(0)
        if method == "whole":
            yield {"method": method, **score(net, net, tests)}
        elif method in ("magnitude", "taylor"):
            small, seconds = timed(partial(peer, net, method, budget, rows))
            yield {"method": method, "takes": seconds, **score(small, net, tests)}
            if loader:
                small, seconds = timed(partial(tuned, small, loader))
                yield {"method": f"{method}, tuned", "takes": seconds, **score(small, net, tests)}
        else:
            masked, reloadable = (
                MaskedModule(net, n_rows=len(train), budget=budget),
                method != "ours",
            )
            seconds = timed(partial(masked.calibrate, rows, reloadable=reloadable))[1]
            small = masked.pruned(unlabelled(rows[0]), reloadable=reloadable)
            if reloadable:
                with tempfile.TemporaryDirectory() as folder:
                    small.save_pretrained(folder)
                    small = copy.deepcopy(type(net).from_pretrained(folder))
            result = {"method": method, "layers": small.config.n_layers, "takes": seconds}
            yield result | score(small, net, tests)
            if loader:
                seconds = timed(partial(masked.fit, loader, misfit, epochs=1))[1]
                small = masked.pruned(unlabelled(rows[0]), reloadable=reloadable)
                yield {"method": f"{method}, fit", "takes": seconds, **score(small, net, tests)}


def misfit(output: Any, y: Tensor) -> Tensor:
    return cross_entropy(output.logits, y)


def long(rows: pd.DataFrame) -> pd.DataFrame:
    """Most training rows are short phrases."""
    return rows[rows.sentence.str.len() > 60][:640]


def cut(net: nn.Module, budget: float, loader: list[Any]) -> tuple[Any, Result]:
    masked = MaskedModule(net.eval(), n_rows=640, budget=budget)
    seconds, x = timed(partial(masked.calibrate, loader))[1], loader[0]
    small = masked.pruned(unlabelled(x) if isinstance(x, dict) else x)
    return small, {"budget": budget, "size": work(small, x) / work(net, x), "takes": seconds}


def minilm(train: pd.DataFrame, test: pd.DataFrame) -> Result:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    net = hf.AutoModel.from_pretrained(name)
    small, result = cut(net, 0.5, batches(long(train), name, 8))

    def embed(net: nn.Module, batch: Batch) -> Tensor:
        return (net(**unlabelled(batch))[0] * batch["attention_mask"][..., None]).sum(1).detach()

    pairs = ((embed(net, batch), embed(small, batch)) for batch in batches(test, name, 32))
    return result | {
        "cosine": float(torch.cat([torch.cosine_similarity(*p) for p in pairs]).mean())
    }


def distilgpt2(train: pd.DataFrame, test: pd.DataFrame) -> Result:
    name = "distilbert/distilgpt2"
    net, words = (
        hf.AutoModelForCausalLM.from_pretrained(name),
        hf.AutoTokenizer.from_pretrained(name),
    )

    def passages(rows: pd.DataFrame, count: int) -> list[Tensor]:
        tokens = words(" ".join(rows.sentence.str.strip()), return_tensors="pt").input_ids
        return list(tokens[0, : 128 * count].view(count, 1, 128))

    small, result = cut(net, 0.8, passages(long(train), 64))
    with torch.no_grad():
        for key, each in (("perplexity", small), ("before", net)):
            losses = [each(tokens, labels=tokens).loss for tokens in passages(test, 32)]
            result[key] = float(torch.stack(losses).mean().exp())
    start = small.generate(**words("The film is", return_tensors="pt"), max_new_tokens=8)
    return result | {"says": words.decode(start[0])}


def resnet18(*_: Any) -> Result:
    """Two photographs are enough to check the size, and say nothing of accuracy."""
    import timm

    photos = torch.stack([torch.tensor(image.copy()) for image in load_sample_images().images])
    photos = (photos.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    crops = [photos[..., i : i + 224, 2 * i : 2 * i + 224] for i in range(0, 192, 4)]
    return cut(timm.create_model("resnet18.a1_in1k", pretrained=True), 0.5, crops)[1]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(64, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def lstm(*_: Any) -> Result:
    """It is untrained, and checks the size alone."""
    return cut(Recurrent(), 0.5, list(torch.randn(48, 8, 20, 64)))[1]


def main() -> None:
    others = {each.__name__: each for each in (minilm, distilgpt2, resnet18, lstm)}
    budgets, methods = (
        {"half": 0.5, "third": 0.3},
        ["whole", "ours", "reloadable", "magnitude", "taylor"],
    )
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", nargs="+", choices=budgets | others, default=budgets | others)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--untuned", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "These weights get no masks")
    train, test = (
        pd.read_csv(options.data / "text" / f"sst2_{part}.tsv.xz", sep="\t", quoting=3)
        for part in ("train", "dev")
    )
    if options.validate:
        test = long(train[::-1])
        train = train.drop(test.index)
    for name in options.work:
        if name in others:
            print(name, others[name](train, test), flush=True)
            continue
        for result in distilbert(budgets[name], train, test, options):
            print(name, result, flush=True)


if __name__ == "__main__":
    main()
