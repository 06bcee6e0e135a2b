"""What each node has free, whether a request fits there, and which tags stand where."""
