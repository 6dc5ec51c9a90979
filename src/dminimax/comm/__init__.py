"""How nodes reach each other: one `Group`, with torch.distributed or a mesh behind it."""
