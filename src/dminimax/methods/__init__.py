"""Methods, each a gradient estimator × a stepsize rule × a schedule."""

from dminimax.methods.beyond import (
    auto,
    dadast_adam_gt,
    dadast_gt,
    dm_hsgd,
    dposg,
    extragradient,
    gt_gda,
)
from dminimax.methods.method import Method
from dminimax.methods.paper import (
    dadagrad,
    dadam,
    dadast,
    dadast_adam,
    dgda,
    dneada,
    dtiada,
    dtiada_adam,
)

__all__ = [
    "Method",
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
    "dposg",
    "dtiada",
    "dtiada_adam",
    "extragradient",
    "gt_gda",
]
