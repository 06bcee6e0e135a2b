"""Runs a workload as an ordinary user of a Slurm cluster: `run --on slurm`."""
