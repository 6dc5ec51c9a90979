"""The dated folder of a run that names none."""

from datetime import datetime

from dminimax.launch import exits

UNSTEADY_OUT = "resume=auto needs an out that stays the same across restarts, as in out=runs/first"


def agreed_time() -> str:
    """Rank 0's, or each rank would name a folder of its own."""
    now = datetime.now().strftime("%Y-%m-%d/%H-%M-%S-%f")[:-3]
    if not exits.is_among_ranks():
        return now
    from dminimax.comm.processes import SETUP_SECONDS, Processes

    with Processes(SETUP_SECONDS) as processes:
        return processes.gather(now)[0]
