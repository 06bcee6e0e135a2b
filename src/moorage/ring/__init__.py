"""Iterative programs on a ring of unequal nodes. Users' programs import this: keep it light."""
