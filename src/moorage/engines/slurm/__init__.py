"""Work on a Slurm cluster, through the commands that its users have."""
