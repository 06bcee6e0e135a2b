"""The workload file: its syntax, its schema, and the model objects that it describes."""
