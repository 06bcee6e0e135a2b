"""The default placer: a local search with compiled moves."""
