# Optimistic: looks ahead with the previous gradient.
_target_: dminimax.methods.dposg
