# A node for each value of the column partition.column, such as the site.
_target_: dminimax.data.by_column
