"""The views of a plan."""
