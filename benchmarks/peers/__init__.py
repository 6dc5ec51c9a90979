"""Training with no coordinator: what faults, a large model and the secret cost."""
