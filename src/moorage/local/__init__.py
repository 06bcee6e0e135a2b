"""Runs work as processes on this machine, under a shim."""
