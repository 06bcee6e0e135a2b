"""The long-running server. Start at `core.py`, which has its turn, and `serve.py`."""
