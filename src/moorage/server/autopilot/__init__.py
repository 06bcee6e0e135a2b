"""Tunes the queue from the history: `decisions` says what to do, and `pilot` does it."""
