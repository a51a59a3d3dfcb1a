"""The kinds of term. Each makes some of the model's columns from one or two of the user's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from pyro_dropout._data.scaling import dense


@dataclass
class Block(ABC):
    """Terms that are made together. One object for each would be too slow for a million words.

    `parents` holds the inputs behind each term, shaped ``(width, 1)`` or ``(width, 2)``.
    """

    parents: np.ndarray

    #: How the report words an effect: of a "number", a "level" or a "flag". These are plain terms,
    #: under their parent's mask. Any other kind has one mask and a prior of its own.
    kind: ClassVar[str] = "number"

    @abstractmethod
    def names(self, inputs: Sequence[str]) -> list[str]:
        """Name each term, given the names of all inputs."""

    @abstractmethod
    def values(self, filled: Any, cells: Any) -> Any:
        """Return ``(n_rows, width)``, dense or CSR, from a number for each cell of the table.

        `cells` has NaN where `filled` has a stand-in. A category's number is its level's position.
        """


class Numbers(Block):
    """Neighbouring inputs, as they are."""

    def names(self, inputs: Sequence[str]) -> list[str]:
        return list(inputs[self._span])

    def values(self, filled: Any, cells: Any) -> Any:
        return filled if len(self.parents) == filled.shape[1] else filled[:, self._span]

    @property
    def _span(self) -> slice:
        return slice(self.parents[0, 0], self.parents[-1, 0] + 1)


@dataclass
class Levels(Block):
    """An indicator for each level of a category but its baseline."""

    levels: list[Any]
    kind = "level"

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [f"{inputs[self.parents[0, 0]]} = {level}" for level in self.levels]

    def values(self, filled: Any, cells: Any) -> Any:
        codes = filled[:, self.parents[0, 0]].astype(np.int32)
        terms, starts = codes[codes > 0] - 1, np.append(0, np.cumsum(codes > 0))
        shape = len(codes), len(self.levels)
        return scipy.sparse.csr_array((np.ones(len(terms)), terms, starts), shape)


class Flags(Block):
    """An indicator of the missing cells of each of some inputs."""

    kind = "flag"

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [f"{inputs[position]} is missing" for position in self.parents[:, 0]]

    def values(self, filled: Any, cells: Any) -> Any:
        return np.column_stack([np.isnan(dense(cells[:, parent])) for parent in self.parents])


def blocks_of(size: int, categories: dict[int, list[Any]], flagged: list[int]) -> list[Block]:
    """Return a table's blocks in the order of `coef_`: the inputs' own terms, then the flags."""
    blocks: list[Block] = []
    start = 0
    for position in [*sorted(j for j, levels in categories.items() if levels[1:]), size]:
        blocks.append(Numbers(np.arange(start, position)[:, None]))
        levels, start = categories.get(position, [])[1:], position + 1
        blocks.append(Levels(np.full((len(levels), 1), position), levels))
    blocks.append(Flags(np.array(flagged, dtype=int)[:, None]))
    return [block for block in blocks if len(block.parents)]


class Terms:
    """All blocks of a table, side by side. The arrays have an entry for each term.

    Attributes
    ----------
    parents : array, shape (n_terms, 2)
        A single parent stands twice.
    input : array
        The first parent.
    n_plain : int
        The plain terms come first, and are those of `coef_`.
    own_mask : array
        0 for those, and then each further block's number, counting from 1.
    """

    def __init__(self, plain: list[Block], further: Sequence[Block] = ()) -> None:
        self.blocks = [*plain, *further]
        self.parents = np.concatenate([block.parents[:, [0, -1]] for block in self.blocks])
        self.input = self.parents[:, 0]
        self.n_plain = sum(len(block.parents) for block in plain)
        self.own_mask = self._spread([*[0] * len(plain), *range(1, len(further) + 1)])

    def __len__(self) -> int:
        return len(self.input)

    def kinds(self) -> np.ndarray:
        return self._spread([block.kind for block in self.blocks])

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [name for block in self.blocks for name in block.names(inputs)]

    def values(self, filled: Any, cells: Any, sparse: bool = False) -> Any:
        """Return all terms. With further blocks they are dense, unless asked for `sparse`."""
        parts = [block.values(filled, cells) for block in self.blocks]
        if len(parts) == 1:
            return parts[0]
        if any(map(scipy.sparse.issparse, parts)) and (sparse or self.n_plain == len(self)):
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, parts)), format="csr")
        # Each shape's terms are multiplied apart from the rest, so they lie together.
        out = (
            np.empty((filled.shape[0], len(self)), order="F") if self.n_plain < len(self) else None
        )
        return np.concatenate(list(map(dense, parts)), axis=1, out=out)

    def _spread(self, by_block: list[Any]) -> np.ndarray:
        return np.repeat(by_block, [len(block.parents) for block in self.blocks])
