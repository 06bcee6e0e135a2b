"""Runs work as pods, each pinned to the node that moorage chose. Start at `engine.py`."""
