"""Which masks the chains run over, where they cannot run over all, and where they start."""

from dataclasses import replace

import numpy as np
import scipy.sparse
from scipy.special import logit

from pyro_dropout._data.design import SparseDesign
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._gaussian.prior import CEILING, WIDEST, Blocks
from pyro_dropout._gaussian.solve import Gaussian

#: A column at least so correlated with a kept one is its stand-in: it may deserve its place.
MIN_CORRELATION = 0.5

#: The most columns for one output: in all, kept by the fit, and under one mask. The memory is
#: quadratic in the first, and the time cubic in the others.
MOST_COLUMNS, MOST_KEPT, LARGEST_MASK = 2000, 400, 200

#: Those limits shrink until a sweep takes at most so many operations. Thousands of doubtful words
#: would else take minutes.
_MOST_WORK = 1e8

#: The most columns times random effects.
MOST_CROSSED = 50_000_000

#: So many of the likeliest dropped masks are searched for an effect that the fit smeared.
_MOST_DIFFUSE = 100

#: Least squares needs a column whose squared score is so far beyond the largest that chance gives.
_CLEAR = 6.0

#: Near-copies are found on so many random projections, which are sorted in so many ways.
_PROJECTIONS, _SORTINGS = 32, 16

#: They correlate by more than this. Less alike columns show their effects one at a time.
_NEAR = 0.85

_CELLS_PER_BLOCK = 2_000_000


def screen(expansion: Expansion, blocks: Blocks, effort: float) -> tuple[np.ndarray, Blocks]:
    """Return the masks to sample, and the blocks with a guess that the chains can start from."""
    blocks, sizes, hints = with_cancelling(expansion, blocks), blocks.sizes, blocks.hints
    room, outputs, shaped = _room(expansion), expansion.fitted.shape[1], _shaped(blocks)
    stand_ins, shrink = StandIns(expansion, blocks), outputs ** (1 / 3)
    while True:
        masks = _within_limits(expansion, blocks, stand_ins, room, MOST_KEPT / shrink)
        prob = blocks.keep_prob[masks]
        kept, flips = prob @ sizes[masks], 2 * prob * (1 - prob) @ sizes[masks]
        if outputs * flips * kept * (sizes[masks].sum() + 2 * kept) <= effort * _MOST_WORK:
            break
        shrink, room = 1.2 * shrink, room / 1.2
    parents = np.concatenate([masks, *hints.parents])
    return np.union1d(shaped, parents[sizes[parents] <= LARGEST_MASK]), blocks


def with_cancelling(expansion: Expansion, blocks: Blocks) -> Blocks:
    """Return the blocks with a guess that keeps what least squares needs, under a prior to match.

    Columns that cancel each other do nothing one at a time, so no guide and no flip finds them.
    """
    masks = np.flatnonzero(blocks.sizes[: blocks.n_lines] <= LARGEST_MASK)
    together, room = blocks.columns(np.append(masks, _shaped(blocks))), _room(expansion)
    if len(together) > min(room, expansion.outcome.weight.sum() / 3):
        together = _paired(expansion, int(min(room, expansion.outcome.weight.sum()) / 6))
    is_line = np.isin(blocks.groups, masks)
    most = np.where(is_line, CEILING * expansion.error_var, np.inf)
    blocks = replace(blocks, variance=blocks.variance.clip(max=most))
    if blocks.slabs is None or not len(together):
        return blocks
    return _with_needed(expansion, blocks, together, is_line)


def _room(expansion: Expansion) -> float:
    effects = expansion.latent.z.shape[1] if expansion.latent else 1
    return min(MOST_COLUMNS / expansion.fitted.shape[1] ** (1 / 3), MOST_CROSSED / effects)


def _shaped(blocks: Blocks) -> np.ndarray:
    return np.setdiff1d(np.arange(blocks.n_lines, len(blocks.sizes)), blocks.hints.hopeless)


def _paired(expansion: Expansion, count: int) -> np.ndarray:
    """Return up to so many pairs of near-copies whose difference goes with the residuals.

    Sorted by the signs of their random projections, near-copies are neighbours (Charikar 2002).
    """
    rng, curvature = np.random.default_rng(0), expansion.curvature.sum(1, keepdims=True)
    score, information = expansion.alone
    size = information.sum(1, keepdims=True).clip(min=1e-300) ** 0.5
    sketch = np.empty((len(size), _PROJECTIONS), dtype=np.float32)
    for part in np.hsplit(sketch, 1 if sketch.size < _CELLS_PER_BLOCK else 4):
        rows = rng.standard_normal((len(curvature), part.shape[1])) * curvature**0.5
        rows -= expansion.has_bias * curvature * rows.sum(0) / curvature.sum()
        part[:] = expansion.products(rows) / size / _PROJECTIONS**0.5
    found, claims, score = [], [], score / size * score.shape[1] ** 0.5
    for _ in range(_SORTINGS):
        first = sketch[:, (turn := rng.permutation(_PROJECTIONS))[:1]] > 0
        codes = np.packbits((sketch > 0).take(turn, 1) == first).view(">u4")
        order, sign = np.argsort(codes, kind="stable"), np.where(first, 1, -1).astype(np.float32)
        gaps = (np.diff((sign * sketch)[order], axis=0) ** 2).sum(1)
        claim = (np.diff((sign * score)[order], axis=0) ** 2).max(1) / gaps.clip(min=1e-10)
        clear = np.flatnonzero((claim > 2 * np.log(len(size))) & (gaps < 2 - 2 * _NEAR))
        found.append(np.column_stack([order[clear], order[clear + 1]]))
        claims.append(claim[clear])
    pairs = np.concatenate(found)[np.argsort(-np.concatenate(claims), kind="stable")]
    return np.sort(_first_of_each(pairs.ravel())[: 2 * count])


def _with_needed(
    expansion: Expansion, blocks: Blocks, columns: np.ndarray, is_line: np.ndarray
) -> Blocks:
    flat = np.full(len(columns), WIDEST * expansion.error_var)
    gaussian, groups = Gaussian(expansion.quadratic(columns), flat), blocks.groups[columns]
    squares = gaussian.mean**2
    is_needed = (squares / gaussian.var).max(0) > _CLEAR + 2 * np.log(len(blocks.groups))
    is_needed &= is_line[columns]
    keep_prob, variance = blocks.keep_prob.copy(), blocks.variance.copy()
    keep_prob[groups[is_needed]], needed = 1, columns[is_needed]
    variance[needed] = np.maximum(variance[needed], squares.max(0)[is_needed].clip(max=flat[0]))
    return replace(blocks, keep_prob=keep_prob, variance=variance)


def _within_limits(
    expansion: Expansion, blocks: Blocks, stand_ins: "StandIns", room: float, most_kept: float
) -> np.ndarray:
    """Take the strongest kept masks, their stand-ins, and then the likeliest."""
    prob, sizes = blocks.keep_prob[: blocks.n_lines], blocks.sizes[: blocks.n_lines]
    room -= len(blocks.columns())
    kept = np.flatnonzero((prob > 0.5) & (sizes <= LARGEST_MASK))
    squares = np.maximum((expansion.weights[:-1] ** 2).sum(1), blocks.variance)
    strength = np.bincount(blocks.groups + 1, squares * stand_ins.norms**2)[1:]
    kept = kept[np.argsort(-strength[kept], kind="stable")]
    kept = kept[np.cumsum(sizes[kept]) <= most_kept]
    dropped = np.flatnonzero((prob <= 0.5) & (sizes <= LARGEST_MASK))
    dropped = dropped[np.argsort(-prob[dropped], kind="stable")]
    if sizes[kept].sum() + sizes[dropped].sum() <= room:
        return np.union1d(kept, dropped)
    likeliest = dropped[:_MOST_DIFFUSE]
    likeliest = likeliest[logit(prob[likeliest]) > blocks.log_odds[likeliest]]
    nearby = stand_ins.of([-1, *kept.tolist()])
    nearby += [
        pair for pair in stand_ins.of(likeliest.tolist()) if blocks.keep_prob[pair[0]].sum() > 0.5
    ]
    near, closeness = (np.concatenate(parts) for parts in zip(*nearby, strict=True))
    near = near[np.argsort(-closeness, kind="stable")]
    order = _first_of_each(np.concatenate([kept, near[np.isin(near, dropped)], dropped]))
    return np.sort(order[np.cumsum(sizes[order]) <= room])


def _first_of_each(values: np.ndarray) -> np.ndarray:
    return values[np.sort(np.unique(values, return_index=True)[1])]


class StandIns:
    """Correlations between masks: the largest in size between their columns."""

    def __init__(self, expansion: Expansion, blocks: Blocks) -> None:
        self.x, self.groups, self.weight = expansion.x, blocks.groups, expansion.outcome.weight
        self.tensor = expansion.tensor
        self.norms = array(self.x.column_squares(self.tensor(self.weight)))[:, 0] ** 0.5 + 1e-150
        self._found: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def of(self, masks: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each mask's stand-ins, itself among them, and their correlations with it."""
        new = np.flatnonzero(np.isin(self.groups, [*set(masks) - self._found.keys()]))
        found: dict[int, dict[int, float]] = {}
        fewest = 16 if isinstance(self.x, SparseDesign) else 128  # Each step is a pass over X.
        step = max(fewest, _CELLS_PER_BLOCK // self.x.shape[1])
        for start in range(0, len(new), step):
            columns = new[start : start + step]
            others, products = self._products(columns)
            sizes = abs(products) / self.norms[columns, None] / self.norms[others]
            groups = self.groups[others]
            for row, other in np.argwhere((sizes >= MIN_CORRELATION) & (groups >= 0)):
                near, mask = found.setdefault(self.groups[columns[row]], {}), groups[other]
                near[mask] = max(near.get(mask, 0), sizes[row, other])
        for mask in set(masks) - self._found.keys():
            near = {**found.get(mask, {}), **({mask: 2.0} if mask >= 0 else {})}
            self._found[mask] = np.array(list(near), dtype=int), np.array(list(near.values()))
        return [self._found[mask] for mask in masks]

    def _products(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that may be stand-ins of these, and their weighted products."""
        x, norms = self.x, self.norms
        if not isinstance(x, SparseDesign):
            products = x.cross_products(*map(self.tensor, (columns, self.weight)))
            return np.arange(len(norms)), products.T.cpu().numpy()
        weight = self.weight
        if not hasattr(self, "_by_column"):
            self._by_column, self._sums = x.stored.T.tocsr(), weight @ x.stored
        chosen = self._by_column[columns]
        rows = np.unique(chosen.indices)
        raw = chosen[:, rows] @ scipy.sparse.diags_array(weight[rows]) @ x.stored[rows]
        left = np.column_stack([self._sums[columns], x.centre[columns]])
        right = np.stack([x.centre, self._sums - weight.sum() * x.centre])
        # Centring moves a correlation by no more than this, which rules out nearly all rare words.
        slack = abs(left / norms[columns, None]).max(0) @ abs(right) / norms
        sizes = abs(raw.data) / norms[raw.indices] / norms[columns].repeat(np.diff(raw.indptr))
        close = raw.indices[sizes + slack[raw.indices] >= MIN_CORRELATION]
        others = np.union1d(close, np.flatnonzero(slack >= MIN_CORRELATION))
        return others, raw[:, others].toarray() - left @ right[:, others]


def screening_notice(n_sampled: int, n_masks: int) -> str | None:
    if n_sampled == n_masks:
        return None
    return (
        f"The sampler ran over a screened set of {n_sampled:,} of the {n_masks:,} inputs or "
        "groups. The others keep the variational fit's probabilities, with no standard error. "
        "Intervals take their effects as known, and are too narrow for inputs that go with them."
    )
