# Each node holds partition.classes_per_node classes.
_target_: dminimax.data.by_label
