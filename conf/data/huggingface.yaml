# A Hugging Face data set in the folder or file data.path.
_target_: dminimax.data.huggingface
