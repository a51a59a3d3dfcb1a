"""The posterior over a linear model's masks, by Markov chains with the weights integrated out."""
