"""The processes of a run: joining, collectives, finding who failed, and stopping."""
