"""What a run leaves behind: its folder, its checkpoints, and their copy in W&B."""
