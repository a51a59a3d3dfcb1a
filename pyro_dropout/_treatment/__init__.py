"""The average effect of a treatment, from models of the outcome and of who gets it."""
