"""Scores a history: its metrics, and the efficiency score with its five terms."""
