"""A device that computes on the CPU, and refuses what CUDA refuses.

Its tensors do not mix with the CPU's, but for scalars and indices. They do not turn into arrays,
and take no CPU generator. It cannot be uninstalled, so it needs a process of its own.
"""

from functools import cache, partial

import torch
from torch.utils import backend_registration

NAME = "simulated"

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = {
    "arange": ["default", "start", "start_step"],
    "empty": ["memory_format"],
    "empty_strided": ["default"],
    "eye": ["default", "m"],
    "linspace": ["default"],
    "randperm": ["default", "generator"],
    "tril_indices": ["default"],
    "triu_indices": ["default"],
}


class Far(torch.Tensor):
    """Holds a CPU tensor, and says that it is elsewhere."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    #: With these, a module that moves has its parameters replaced by `_move`.
    __tensor_flatten__ = __tensor_unflatten__ = None

    def __new__(cls, held):
        if held.is_inference() != torch.is_inference_mode_enabled():
            with torch.inference_mode(held.is_inference()):
                return cls(held)
        form = (held.stride(), held.storage_offset()) if held.layout is torch.strided else ()
        far = cls._make_wrapper_subclass(cls, held.shape, *form, dtype=held.dtype, device=install())
        far.held = held
        return far

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})

    def __repr__(self):
        return f"Far({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | vars(copy))
        return copy

    @property
    def layout(self):
        return self.held.layout

    def tolist(self):
        return self.held.tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert a {NAME} tensor to numpy: use Tensor.cpu() first")
        return self.held.numpy().copy()


@cache
def _takes(op):
    """Return the most dimensions that a CPU tensor may have, as each of the first arguments."""
    kind, writes = op.overloadpacket, op._schema.is_mutable
    if kind is aten.copy_:
        return 64, 64
    if kind in INDEXING:
        return -1, 64, 0
    is_free = torch.Tag.pointwise in op.tags or kind in (aten.fill_, aten.masked_fill_)
    return (-1 if writes else 0, 0, 0, 0) if is_free else ()


def _held(value, op, most):
    if isinstance(value, (list, tuple)):
        return [_held(item, op, most) for item in value]
    if isinstance(value, torch.Tensor) and not isinstance(value, Far) and value.dim() > most:
        raise RuntimeError(f"{op} expected all tensors to be on the same device")
    return value.held if isinstance(value, Far) else value


def _far(value):
    if isinstance(value, (list, tuple)):
        return type(value)([_far(item) for item in value])
    return Far(value) if isinstance(value, torch.Tensor) else value


def _run(op, *args, **kwargs):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} expected a generator on its own device")
    most = dict(enumerate(_takes(op)))
    held = [_held(value, op, most.get(place, -1)) for place, value in enumerate(args)]
    options = {key: _held(value, op, -1) for key, value in kwargs.items()}
    result = op(*held, **options | ({"device": "cpu"} if "device" in kwargs else {}))
    if op._schema.is_mutable and isinstance(result, torch.Tensor):
        return kwargs.get("out", args[0])
    return result if (kwargs.get("device") or install()).type == "cpu" else _far(result)


def _copy_from(source, target, non_blocking=False):
    return _run(aten.copy_.default, target, source)


def _move(old, new):
    """As on CUDA, a parameter that moves keeps its identity."""
    old.__class__ = type(new)
    vars(old).update(vars(new))
    torch._C._swap_tensor_impl(old, new)


_library = torch.library.Library("aten", "IMPL")


@cache
def install():
    """Make the device, and return it."""
    backend_registration._setup_privateuseone_for_python_backend(NAME)
    torch.utils.swap_tensors = _move
    for name, overloads in FACTORIES.items():
        for op in (getattr(getattr(aten, name), overload) for overload in overloads):
            _library.impl(op, partial(_run, op), "PrivateUse1")
    _library.impl(aten._copy_from.default, _copy_from, "PrivateUse1")
    return torch.device(NAME, 0)
