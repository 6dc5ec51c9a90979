# The form of D-TiAda in which x's stepsize ignores y's accumulator.
_target_: dminimax.methods.dtiada
couple: false
