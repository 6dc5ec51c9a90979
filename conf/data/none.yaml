# For problems that need no data.
_target_: null
