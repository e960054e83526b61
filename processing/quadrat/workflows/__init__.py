"""The order of a run's steps, and nothing else."""
