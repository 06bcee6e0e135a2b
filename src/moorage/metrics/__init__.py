"""Scores a history: its metrics, and the five-term efficiency."""
