"""A whole Slurm cluster as its operator has it: all jobs, the settings, and one lever.

Only commands and fields are used that are the same from Slurm 22.05 on.
"""
