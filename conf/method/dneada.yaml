# Local AdaGrad, with more and more y steps for each x step.
_target_: dminimax.methods.dneada
