# Class folders of images under data.path.
_target_: dminimax.data.folder
