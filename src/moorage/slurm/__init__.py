"""Slurm: reading its files, running work on it, and steering its queue."""
