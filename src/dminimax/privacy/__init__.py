"""Differential privacy for each row: the noise, its account, and the gradients that it hides."""
