"""From the files that a user gives, of any format, to one workload."""
