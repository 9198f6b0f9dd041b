"""Studies: many runs from one command, here or on Slurm, and their comparison."""
