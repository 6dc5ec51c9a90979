"""A method of your own: AdaBelief (Zhuang et al., 2020), with its variances gossiped.

From this folder:  dminimax train method._target_=own_method.AdaBelief method.lr_x=0.001
"""

import dminimax as dm


class AdaBelief(dm.methods.Rule):
    beta1: float = 0.9  # an option: AdaBelief(beta1=0.5), or method.beta1=0.5
    beta2: float = 0.999
    averages_gradients = True  # so a ball or a simplex is projected on in this rule's metric

    def state(self):
        return {"mean": dm.methods.State(), "variance": dm.methods.State(gossip="non-negative")}

    def update_coordinates(self, player):
        mean = player.mean.lerp(player.gradient, 1 - self.beta1)
        surprise = (player.gradient - mean).square() + 1e-16
        return {"mean": mean, "variance": player.variance.lerp(surprise, 1 - self.beta2)}

    def node_stepsize(self, player):
        return (1 - self.beta2**player.updates) ** 0.5 / (1 - self.beta1**player.updates)

    def coordinate_stepsize(self, player):
        return player.variance.rsqrt()

    def direction(self, player):
        return player.mean
