# Plain text for a language model: a file or a folder at data.path.
_target_: dminimax.data.text
