"""100,000 documents of 100 words each, from a vocabulary of a million."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit

from benchmarks.speed import peers
from benchmarks.speed.dense import GUIDES, ours, warm_up
from benchmarks.speed.measuring import Row, held_out_loss, measure

N_ROWS, N_WORDS, LENGTH = 100_000, 1_000_000, 100

METHODS = {
    **{name: partial(ours, guide) for name, guide in GUIDES.items()},
    "liblinear lasso": peers.liblinear_grid,
}


def documents(n_rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """Words follow Zipf's law from rank 100 on. One in fifty moves the log-odds by N(0, 1)."""
    effects, generator = np.random.default_rng(0), np.random.default_rng(seed)
    effect = effects.normal(size=N_WORDS) * (effects.random(N_WORDS) < 0.02)
    ranks = 100 * (1 + N_WORDS / 100) ** generator.random(n_rows * LENGTH) - 100
    starts = np.arange(n_rows + 1, dtype=np.int32) * LENGTH
    entries = (np.ones(len(ranks), np.float32), ranks.astype(np.int32), starts)
    x = scipy.sparse.csr_array(entries, (n_rows, N_WORDS))
    x.sum_duplicates()
    return x, (generator.random(n_rows) < expit(x @ effect)).astype(int)


def sparse(repeats: int, method: str) -> Iterator[Row]:
    """One run, since each takes minutes. The peak includes the libraries and the data."""
    warm_up(METHODS[method])
    run = measure(partial(METHODS[method], *documents(N_ROWS, 1)))
    yield {**run.row(method=method), "log-loss": held_out_loss(run.result, *documents(20_000, 2))}
