"""How the nodes come by their mean gradient, for an optimizer that is not known to be safe.

Given the sum, every node takes the step of centralized training, whatever the optimizer does. A
tracked gradient only nears the mean, so it serves where an option asks for gossip.
"""

import torch

from dminimax.errors import DminimaxError
from dminimax.gossip.options import GossipOptions
from dminimax.graphs import Graph
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import TorchOptimizer


def gossips_unsafely(method: Method, options: GossipOptions, graph: Graph) -> bool:
    """If each node were to step along its own gradient."""
    gossips = not graph.averages_gradients and not options.rank
    return gossips and any(method.of(player).needs_mean_gradient for player in "xy")


def sums_gradients(method: Method, options: GossipOptions, graph: Graph) -> bool:
    """In place of gossip. Raises if a tracked gradient will not do either."""
    if not gossips_unsafely(method, options, graph):
        return False
    asked = [*options.model_dump(exclude_defaults=True), *["link_loss"] * graph.loses_links]
    for own in (method.of(player) for player in "xy" if asked):
        if getattr(own, "optimizer", None) is torch.optim.Rprop and options.local_steps > 1:
            raise DminimaxError(
                "Rprop lengthens its steps while the gradient keeps its sign, as it does between "
                "exchanges, so it diverges under local_steps. Use links=slow without them"
            )
        # torch's own keep no copy of the weights, to which they could go back after each gossip.
        if (
            isinstance(own, TorchOptimizer)
            and own.optimizer not in vars(torch.optim).values()
            and not own.gradient_tracking
        ):
            raise DminimaxError(
                f"{own.name} may settle at a wrong point on a node's own gradient, so the nodes "
                f"sum their gradients as on graph=centralized, and {asked[0]} has no effect. "
                "Leave it out, or use links=slow. If the optimizer keeps no copy of the weights, "
                "you may instead set gradient_tracking"
            )
    return not asked
