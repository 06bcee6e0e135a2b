"""Workflows that follow a plan. `../workflows.py` is the way in, and `steering.py` the core."""
