"""A problem that a test can hold back, so that a run lasts until the faults have happened."""

import time
from pathlib import Path

from dminimax.problems import Quadratic


class Braked(Quadratic):
    def noise(self):
        if Path("brake").exists():
            time.sleep(0.1)
        return super().noise()
