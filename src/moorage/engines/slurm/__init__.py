"""Slurm, through its commands: `run` is a user's engine, and `site` the operator's view.

Only commands and fields are used that are the same from Slurm 22.05 on.
"""
