"""A run in format 2 whose optimizer then stepped along each node's own gradient.

frozen-2-optimizers.tar.xz was written by release 1.0.0, and is never to be made again. Its run has
three nodes, and a checkpoint after step 3.
"""

import torch
from commands import model, train
from releases.archives import unpack

from dminimax.problems.quadratic import _draw_quadratic


def test_it_takes_the_centralized_step_from_the_mean_of_its_nodes_states(tmp_path):
    unpack("frozen-2-optimizers.tar.xz", tmp_path)
    (saved,) = tmp_path.glob("adadelta/checkpoints/*/*.pt")
    nodes = torch.load(saved, weights_only=True)["optimizer"]["nodes"].values()
    x, y, squares = (sum(own[key] for own in nodes) / 3 for key in ("x", "y", "square_avg_x"))
    deltas = sum(own["optimizer_x"][0]["acc_delta"] for own in nodes) / 3
    game = _draw_quadratic(3, 0, 10, 5, 1.0, 1.0)
    slope = (game.hessians.mean(0) @ torch.cat([x, y]) + game.slopes.mean(0))[:10]
    squares = 0.9 * squares + 0.1 * slope**2
    expected = x - 5 * slope * ((deltas + 1e-6) / (squares + 1e-6)).sqrt()

    output = train(tmp_path, "out=adadelta", "resume=auto", "steps=4").succeeded().output
    assert output.count("warning") == output.count("no longer exists") == 1
    torch.testing.assert_close(model(tmp_path / "adadelta")["x.value"], expected)
