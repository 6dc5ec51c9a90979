import sys

import pytest
from faults.chaos import chaos

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kills_in_a_transfer_and_in_a_checkpoint_change_no_bit(tmp_path):
    kills = chaos(tmp_path, kills=2, per_run=2, procs=2, seed=0)
    assert kills == {"mid-transfer": 1, "mid-checkpoint": 1}
