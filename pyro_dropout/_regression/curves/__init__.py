"""Curves and pairs: which to offer the model, the fit with them, and what they look like."""
