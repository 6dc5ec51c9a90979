# scikit-learn's 8×8 digits; no download.
_target_: dminimax.data.digits
