"""Fitting a model and a guide, and using the result."""
