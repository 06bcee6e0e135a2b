"""The capacity of the cluster: who holds what, where each tag stands, and what fits where."""
