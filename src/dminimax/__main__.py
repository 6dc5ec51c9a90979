"""`python -m dminimax`, and so `torchrun -m dminimax`."""

import sys

from dminimax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
