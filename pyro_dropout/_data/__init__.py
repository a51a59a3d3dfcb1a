"""Data before it means anything: cells, dates, scaling, input matrices and workers."""
