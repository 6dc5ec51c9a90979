# Descent-ascent with constant stepsizes.
_target_: dminimax.methods.dgda
