"""The commands: the only user of Hydra and OmegaConf."""
