"""Input matrices, dense or sparse, with the products that masked layers need."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.design.dense import DenseDesign
from pyro_dropout._data.design.sparse import SparseDesign
from pyro_dropout._data.design.split import SharedDesign
from pyro_dropout._data.design.split import SplitDesign as SplitDesign
from pyro_dropout._data.design.streamed import Stream as Stream
from pyro_dropout._data.design.streamed import StreamedDesign
from pyro_dropout._data.workers import Workers


def as_tensor(values: Any) -> Tensor:
    """Convert arrays, read-only ones and pandas objects included; tensors pass through."""
    if isinstance(values, Tensor):
        return values
    array = np.require(values, requirements=["C", "W", "E"])
    if array.dtype == object and not any(isinstance(cell, str) for cell in array.flat):
        array = array.astype(np.float64)  # Nullable or mixed pandas columns.
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def as_design(x: Any) -> Design:
    """Wrap a tensor, an array or a SciPy sparse matrix."""
    if isinstance(x, Design):
        return x
    if isinstance(x, Tensor) and x.layout != torch.strided:
        entries = x.detach().to_sparse_coo().coalesce().cpu()
        stored = (entries.values().numpy(), tuple(entries.indices().numpy()))
        return SparseDesign(scipy.sparse.coo_array(stored, x.shape), device=x.device)
    if scipy.sparse.issparse(x):
        return SparseDesign(x)
    x = as_tensor(x)
    return DenseDesign(x if x.is_floating_point() else x.to(torch.get_default_dtype()))


def share(x: Design, workers: Workers) -> Design:
    """Leave each worker only its own rows to multiply."""
    if isinstance(x, StreamedDesign):
        return x.shared(workers)
    if workers.size == 1 or isinstance(x, SharedDesign):
        return x
    return SharedDesign(x.rows, len(x), workers)
