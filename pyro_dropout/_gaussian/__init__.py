"""The engine: Gaussian regressions under masks, on arrays, and the findings from their draws."""
