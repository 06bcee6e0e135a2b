"""Control groups, v1 and v2. They are made only beneath the one that this process is in."""
