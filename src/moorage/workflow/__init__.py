"""Planners for workflows: which node runs each task, and in which order."""
