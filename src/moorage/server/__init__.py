"""The long-running scheduler: its socket, its store, and who may do what."""
