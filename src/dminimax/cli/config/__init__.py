"""From overrides and YAML to the objects of a job."""
