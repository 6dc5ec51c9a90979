"""Methods, each a gradient estimator × a rule × an order. They need torch alone."""

from dminimax.methods.adam import dadam, dadast_adam, dadast_adam_gt, dneada_adam, dtiada_adam
from dminimax.methods.d_adast import dadagrad, dadast, dadast_gt, dneada, dtiada
from dminimax.methods.gda import dgda, dm_hsgd, dposg, extragradient, gt_gda
from dminimax.methods.method import Method
from dminimax.methods.pairing import per_player
from dminimax.methods.rule import Rule, State
from dminimax.methods.torch_optimizers import adamw, sgd
from dminimax.methods.tuning_free import auto

__all__ = [
    "Method",
    "Rule",
    "State",
    "adamw",
    "auto",
    "dadagrad",
    "dadam",
    "dadast",
    "dadast_adam",
    "dadast_adam_gt",
    "dadast_gt",
    "dgda",
    "dm_hsgd",
    "dneada",
    "dneada_adam",
    "dposg",
    "dtiada",
    "dtiada_adam",
    "extragradient",
    "gt_gda",
    "per_player",
    "sgd",
]
