"""Where a run takes place. `venue.py` says what `run` needs of each engine."""
