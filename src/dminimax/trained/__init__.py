"""Using a run's model: evaluating, predicting and exporting."""
