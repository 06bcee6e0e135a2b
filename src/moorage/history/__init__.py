"""Job logs and history files that belong to no platform."""
