"""Running the workflow on SLURM."""
