"""What a method says of the order in which its players move."""

import math
from typing import Any

from dminimax.methods.method import Method
from dminimax.settings.options import Positive

ANCHORED = ("extragradient", "optimistic")  # they look ahead, and then return


class Nestable(Method):
    """With `kappa`, y moves ⌈κ·k⌉ times before x's k-th move, up to `critic_steps`."""

    kappa: Positive | None = None

    def y_moves(self, step: int) -> int:
        if self.kappa is None:
            return self.critic_steps
        due = self.kappa * step * (1 - 1e-12)  # 0.1 × 30 is just above 3
        return min(self.critic_steps, math.ceil(due))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"kappa": self.kappa}
