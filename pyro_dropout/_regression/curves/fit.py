"""Between a table and the search for its curves and pairs."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyro_dropout._encoding.encoder import with_blocks
from pyro_dropout._encoding.encoding import ALWAYS, Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.prior import Blocks, Hints
from pyro_dropout._regression.curves.columns import Sample
from pyro_dropout._regression.curves.offers import Offer

#: The search takes so many cells and inputs.
MOST_CELLS, MOST_OFFERED = 20_000_000, 5000

#: So many columns of the linear fit move with the parts. The others stay as they were.
_MOST_LINES = 300

#: An input that leaves its median in fewer rows has only a line.
_FEWEST_UNUSUAL = 10


def with_offers(
    encoding: Encoding, task: Task, offers: list[Offer], rows: np.ndarray
) -> tuple[Encoding, Task]:
    """Return the table with these shapes, each under a mask."""
    columns = replace(encoding.columns, shapes=[offer.shape for offer in offers])
    encoding, wider = with_blocks(encoding, task, columns, rows)
    flags = np.reshape([(o.is_certain, o.has_copy, o.is_hopeless) for o in offers], (-1, 3)).T
    is_kept = [ALWAYS in encoding.input_mask[list(offer.shape.inputs)] for offer in offers]
    masks = (task.n_masks + np.flatnonzero(own) for own in (*flags, is_kept))
    hints = Hints(encoding.parents, *masks)
    return encoding, replace(wider, hints=hints)


def sample_for(
    encoding: Encoding, task: Task, keep: np.ndarray, rows: np.ndarray, straight: Any
) -> Sample:
    """Return the inputs that may get a shape, which those in `straight` may not."""
    columns, masks = encoding.columns, encoding.input_mask
    keep_prob = encoding.by_input(keep)
    inputs = np.argsort(-keep_prob, kind="stable")
    inputs = inputs[(masks[inputs] >= ALWAYS) & ~np.isin(inputs, straight)]
    n_inputs, inputs = len(inputs), inputs[: min(MOST_OFFERED, MOST_CELLS // len(rows))]
    values = task.cells.values(rows, inputs)
    weight = task.weight.cpu().numpy()
    unusual = weight[rows] @ (values != np.median(values, axis=0))
    varies = (unusual >= min(_FEWEST_UNUSUAL, weight[rows].sum() / 5)) & (np.ptp(values, 0) > 0)
    inputs, values = inputs[varies], np.asfortranarray(values[:, varies])
    leaning = np.zeros(len(inputs))
    if task.prior_keep is not None and task.n_masks:
        given = np.log(task.prior_keep.numpy())
        leaning = np.where(masks[inputs] < 0, 0, given[masks[inputs].clip(min=0)] - given.mean())
    return Sample(
        inputs,
        values,
        weight[rows],
        columns.with_margins()[:, inputs].T,
        np.array([len(columns.categories.get(j, ())) for j in inputs.tolist()], dtype=int),
        keep_prob[inputs],
        leaning,
        n_inputs,
        weight.sum() / weight[rows].sum(),
    )


def likeliest_lines(task: Task, blocks: Blocks) -> np.ndarray:
    """Return the likeliest columns: all, if the rows are many times as many."""
    keep = np.append(blocks.keep_prob, 1)[blocks.groups]
    count = max(min(int(task.weight.sum()) // 5, len(task.y) // 2), np.count_nonzero(keep > 0.5))
    return np.sort(np.argsort(-keep, kind="stable")[: min(count, _MOST_LINES)])
