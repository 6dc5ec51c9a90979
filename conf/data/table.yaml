# A CSV, Excel or Parquet file at data.path; data.label names the column to predict.
_target_: dminimax.data.table
