# torch's AdamW, with its second moments gossiped.
_target_: dminimax.methods.adamw
