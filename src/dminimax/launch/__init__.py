"""Where a job runs, how its processes end, and `dminimax.train`."""
