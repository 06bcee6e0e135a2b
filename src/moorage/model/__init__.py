"""The data types that all other packages share: clusters, work, policies and results."""
