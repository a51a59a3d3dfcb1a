"""Computing on plain tensors while ``TraceGraph_ELBO`` tracks which draws each value came from."""

from typing import Any

from pyro.ops.provenance import ProvenanceTensor, extract_provenance, track_provenance

from pyro_dropout._core.moments import Moments


class Untracked:
    """Takes the provenance off a computation's inputs, and puts all of it on the results.

    Tracking costs ten times as much as a small operation, and does not survive a custom
    ``autograd.Function``. Values are tensors or `Moments`; others pass as they are.
    """

    def __init__(self) -> None:
        self.sites: frozenset[str] = frozenset()

    def take(self, value: Any) -> Any:
        if isinstance(value, Moments):
            return Moments(*map(self.take, (value.mean, value.var, value.cov)))
        if isinstance(value, ProvenanceTensor):
            value, sites = extract_provenance(value)
            self.sites |= sites
        return value

    def give(self, value: Any) -> Any:
        if not self.sites:
            return value
        if isinstance(value, Moments):
            return Moments(*map(self.give, (value.mean, value.var, value.cov)))
        return track_provenance(value, self.sites)
