"""Greedy placers, which never move a container: Medea's heuristics and its baselines."""
