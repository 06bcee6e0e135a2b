"""Real processes on this machine, under a keeper."""
