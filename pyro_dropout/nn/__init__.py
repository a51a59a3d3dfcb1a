"""Learned dropout for any PyTorch network."""

from pyro_dropout.nn._module import MaskedModule

__all__ = ["MaskedModule"]
