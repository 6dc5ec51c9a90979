"""From a plain config to the objects of a job, with no Hydra."""
