"""Workflows that follow a plan. `workflows.py` is the way in, and `replanner.py` the core."""
