"""Runs work as an ordinary user's jobs. Start at `engine.py`."""
