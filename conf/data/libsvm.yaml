# A LIBSVM file at data.path.
_target_: dminimax.data.libsvm
