"""Layers under masks, and their priors."""
