"""The training loop and what it records: a client of Minimax, given built objects."""
