"""Where a job runs, and how it is run again."""
