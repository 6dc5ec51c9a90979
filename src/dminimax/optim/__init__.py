"""`Minimax`, and the executor that runs a method on two players over a network."""
