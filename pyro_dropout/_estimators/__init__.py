"""scikit-learn adapters: arguments, docstrings, and one record of each fit."""
