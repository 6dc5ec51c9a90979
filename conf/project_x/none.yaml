# No constraint.
_target_: null
