"""Judging a fit: comparisons, refits, draws for ArviZ, and the report."""
