"""Searches for a better queue policy on the earlier part of a log, and tests it on the later."""
