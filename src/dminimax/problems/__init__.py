"""The built-in problems. Each is written for one node, as a user's own would be."""

from dminimax.problems.auc import AUC
from dminimax.problems.fair import Fair
from dminimax.problems.gan import GAN
from dminimax.problems.group_dro import GroupDRO
from dminimax.problems.language_model import LanguageModel
from dminimax.problems.quadratic import Bilinear, Quadratic
from dminimax.problems.robust import Adversarial, Robust
from dminimax.problems.scalar import Counterexample, Synthetic, TwoNode

__all__ = [
    "AUC",
    "GAN",
    "Adversarial",
    "Bilinear",
    "Counterexample",
    "Fair",
    "GroupDRO",
    "LanguageModel",
    "Quadratic",
    "Robust",
    "Synthetic",
    "TwoNode",
]
