"""A whole cluster as its operator has it: all jobs, the settings, and one lever."""
