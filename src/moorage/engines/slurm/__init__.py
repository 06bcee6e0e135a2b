"""Work on a Slurm cluster, through the commands that its users have. Start at `engine.py`."""
