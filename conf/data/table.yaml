# A CSV file at data.path; data.label names the column of classes.
_target_: dminimax.data.table
