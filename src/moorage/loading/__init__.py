"""Turns the files that a user gives, in any format, into one workload."""
