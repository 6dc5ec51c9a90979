"""The built-in problems on which theory says that a method fails."""

from dminimax.methods import Method
from dminimax.methods.d_adast import TwoTimeScales
from dminimax.methods.order import ANCHORED
from dminimax.methods.tuning_free import Auto
from dminimax.problem import Problem
from dminimax.problems import Bilinear, Counterexample, Synthetic, TwoNode


def expected_failure(problem: Problem, method: Method) -> str | None:
    looks_ahead = method.order in ANCHORED or isinstance(method, Auto)
    if isinstance(problem, Bilinear) and not looks_ahead:
        return (
            f"{method.name} does not look ahead, so on a bilinear game it is expected to circle or "
            "diverge; extragradient, dposg and auto converge"
        )
    is_local = isinstance(method, TwoTimeScales) and not (method.gossip or method.gradient_tracking)
    if isinstance(problem, TwoNode | Counterexample) and is_local:
        return (
            f"{method.name} gives each node a stepsize of its own, so on this problem it is "
            "expected to miss the solution; dadast gossips them"
        )
    if isinstance(problem, Synthetic) and isinstance(method, Auto):
        return (
            f"{method.name} lengthens its steps as it travels, and this problem has no minimum, so "
            "it is expected to run away"
        )
    return None
